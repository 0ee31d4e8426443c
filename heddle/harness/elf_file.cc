#include "heddle/harness/elf_file.h"

#include <elf.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "heddle/core/error.h"
#include "heddle/core/text.h"

namespace heddle::harness {
namespace {

class TableReader {
 public:
  explicit TableReader(const Path& path) : path_(path) {
    std::error_code error;
    size_ = std::filesystem::file_size(path, error);
    if (!error) file_.open(path, std::ios::binary);
    if (!error && !file_) error = {errno, std::generic_category()};
    if (error) throw UsageError(fmt::format("cannot read {}: {}", path.string(), error.message()));
  }

  template <typename T>
  std::vector<T> Read(uint64_t offset, uint64_t count) {
    if (offset > size_ || count > (size_ - offset) / sizeof(T)) Refuse();
    std::vector<T> table(count);
    file_.seekg(static_cast<std::streamoff>(offset));
    if (!file_.read(reinterpret_cast<char*>(table.data()), count * sizeof(T))) Refuse();
    return table;
  }

  template <typename T>
  std::vector<T> Read(const Elf64_Shdr& section) {
    return Read<T>(section.sh_offset, section.sh_size / sizeof(T));
  }

  std::string NameAt(const std::vector<char>& strings, uint64_t offset) const {
    if (offset >= strings.size()) Refuse();
    return {&strings[offset], strnlen(&strings[offset], strings.size() - offset)};
  }

  [[noreturn]] void Refuse() const {
    throw UsageError(path_.string() + " is not a whole 64-bit ELF shared library");
  }

 private:
  Path path_;
  std::ifstream file_;
  uint64_t size_ = 0;
};

bool AnyContains(const std::vector<std::string>& names, std::string_view part) {
  return std::ranges::any_of(names, [&](const std::string& name) { return Contains(name, part); });
}

}  // namespace

ElfFile ElfFile::Read(const Path& path) {
  TableReader reader(path);
  const Elf64_Ehdr header = reader.Read<Elf64_Ehdr>(0, 1)[0];
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64)
    reader.Refuse();
  const auto sections = reader.Read<Elf64_Shdr>(header.e_shoff, header.e_shnum);
  const auto strings_in = [&](size_t section) {
    if (section >= sections.size()) reader.Refuse();
    return reader.Read<char>(sections[section]);
  };
  ElfFile elf;
  if (sections.empty()) return elf;  // The loader needs none, so they may have been stripped.
  const std::vector<char> section_names = strings_in(header.e_shstrndx);
  for (const Elf64_Shdr& section : sections) {
    elf.sections.push_back(reader.NameAt(section_names, section.sh_name));
    if (section.sh_type == SHT_DYNSYM || section.sh_type == SHT_SYMTAB) {
      const std::vector<char> names = strings_in(section.sh_link);
      for (const Elf64_Sym& symbol : reader.Read<Elf64_Sym>(section)) {
        elf.symbols.push_back(reader.NameAt(names, symbol.st_name));
        if (symbol.st_shndx == SHN_UNDEF) elf.imports.push_back(elf.symbols.back());
      }
    } else if (section.sh_type == SHT_DYNAMIC) {
      const std::vector<char> names = strings_in(section.sh_link);
      for (const Elf64_Dyn& entry : reader.Read<Elf64_Dyn>(section)) {
        if (entry.d_tag == DT_NEEDED)
          elf.needed_libraries.push_back(reader.NameAt(names, entry.d_un.d_val));
      }
    }
  }
  return elf;
}

bool ElfFile::UsesCuda() const {
  return AnyContains(sections, ".nv_fatbin") || AnyContains(needed_libraries, "libcudart.so");
}

bool ElfFile::StartsThreads() const {
  return AnyContains(symbols, "GOMP_") || AnyContains(symbols, "__kmpc") ||
         AnyContains(symbols, "pthread_create") || AnyContains(symbols, "_M_start_thread");
}

bool ElfFile::HasMangled(const std::string& function) const {
  // At the top level, or in a namespace and with a pointer as its first parameter.
  return AnyContains(symbols, fmt::format("_Z{}{}", function.size(), function)) ||
         AnyContains(symbols, fmt::format("{}{}EP", function.size(), function));
}

}  // namespace heddle::harness
