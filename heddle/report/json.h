#pragma once

// For .cc files only: nlohmann's header is slow to compile.

#include <nlohmann/json.hpp>
#include <string>

namespace heddle {

using Json = nlohmann::ordered_json;

// The start of every JSON report. Fields are added within a schema, never changed or removed.
Json NewJsonReport(std::string_view command);

// Bytes that are not UTF-8, from a file name or a child's output, become U+FFFD.
std::string DumpJson(const Json& json);

// Throws UsageError if a file's text is nested too deeply for its value to be copied. A callback of
// the parser could tell too, but its time grows with the square of an object's size.
void RequireShallowJson(std::string_view text);

// JSON has no NaN or infinity, so those become the strings "nan", "inf" and "-inf".
Json JsonNumber(double value);

}  // namespace heddle
