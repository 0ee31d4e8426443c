#pragma once

// The parts of ToText, for printing a run as it goes.

#include "heddle/fabric/report.h"
#include "heddle/report/style.h"

namespace heddle::fabric {

std::string Banner();
std::string HeaderText(const Report& report);
std::string ResultText(const Result& result);

// No line of it begins with a word that nvloom's plotter or DCGM looks for.
std::string DiagnosisText(const Report& report, const Style& style);

}  // namespace heddle::fabric
