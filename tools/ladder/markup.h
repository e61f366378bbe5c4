#pragma once

// What the HTML and XML reports share.

#include <string>

namespace softrnic::ladder {

// Writes all but printable ASCII as \xNN, so that a stranger's text cannot drive a terminal or
// break an encoding.
std::string printable(std::string_view text);
// Printable, and safe in an element or in a quoted attribute.
std::string escaped(std::string_view text);

// A whole page, which loads nothing and runs no script.
std::string html_page(std::string_view title, std::string_view body);

// Throws, with the cause, if it cannot.
void write_file(const std::string& path, std::string_view contents);

}  // namespace softrnic::ladder
