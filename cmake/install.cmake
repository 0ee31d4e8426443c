if(SKBUILD)
  install(TARGETS heddle_cli DESTINATION heddle/bin)
  install(TARGETS heddle_rank _native DESTINATION heddle)
endif()
