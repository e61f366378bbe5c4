#include "tools/ladder/markup.h"

#include <cstdio>

#include "base/error.h"

namespace softrnic::ladder {
namespace {

constexpr std::string_view kStyle = R"(
body { font: 15px/1.45 system-ui, sans-serif; color: #1f2328; background: #fff;
       max-width: 62em; margin: 2em auto; padding: 0 1em }
h2 { margin-top: 2em; border-bottom: 1px solid #d1d9e0; overflow-wrap: anywhere }
table { border-collapse: collapse; margin: 1em 0 }
th, td { text-align: left; vertical-align: top; padding: .25em 1em .25em 0;
         border-bottom: 1px solid #eaeef2 }
th, td:first-child, .verdict { white-space: nowrap }
svg { max-width: 100%; height: auto }
.good { color: #1a7f37 } .bad { color: #cf222e; font-weight: 600 } .quiet { color: #59636e }
)";

}  // namespace

std::string printable(std::string_view text) {
  std::string plain;
  for (const unsigned char c : text) {
    plain +=
        c >= ' ' && c <= '~' ? std::string(1, static_cast<char>(c)) : fmt::format("\\x{:02x}", c);
  }
  return plain;
}

std::string escaped(std::string_view text) {
  std::string safe;
  for (const char c : printable(text)) {
    const bool is_markup = std::string_view("<>&\"'").find(c) != std::string_view::npos;
    safe += is_markup ? fmt::format("&#{};", int{c}) : std::string(1, c);
  }
  return safe;
}

std::string html_page(std::string_view title, std::string_view body) {
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width">
<title>{0}</title><style>{1}</style></head>
<body><h1>{0}</h1>
{2}</body></html>
)",
                     escaped(title), kStyle, body);
}

void write_file(const std::string& path, std::string_view contents) {
  std::FILE* file = std::fopen(path.c_str(), "we");
  if (file == nullptr) fail(errno, "cannot write {}: {}", path, describe_errno(errno));
  const bool is_whole = std::fwrite(contents.data(), 1, contents.size(), file) == contents.size();
  check(std::fclose(file) == 0 && is_whole ? 0 : -1, "write " + path);
}

}  // namespace softrnic::ladder
