#include "tools/ladder/ladder.h"

#include <fmt/format.h>

#include "tools/ladder/labels.h"
#include "tools/ladder/markup.h"

namespace softrnic::ladder {
namespace {

constexpr int kWidth = 900;
constexpr std::array<int, 2> kRails{150, 790};
constexpr int kMiddle = (kRails[0] + kRails[1]) / 2;
constexpr int kTop = 34;
constexpr int kStep = 26;
constexpr size_t kLongestLabel = 104;

const char* colour_of(const Rung& rung) {
  if (rung.is_wrong) return "#cf222e";
  if (rung.kind != Rung::Kind::kPacket) return "#59636e";
  return rung.side == 0 ? "#0550ae" : "#116329";
}

// What is cut off shows when the pointer rests on it.
std::string draw_text(int x, int y, const char* anchor, const char* colour,
                      const std::string& text) {
  const bool fits = text.size() <= kLongestLabel;
  return fmt::format(R"(<text x="{}" y="{}" text-anchor="{}" fill="{}">{}</text>)", x, y, anchor,
                     colour,
                     fits ? escaped(text)
                          : fmt::format("{}...<title>{}</title>",
                                        escaped(text.substr(0, kLongestLabel - 3)), escaped(text)));
}

std::string draw_arrow(const Rung& rung, int y) {
  const int direction = rung.side == 0 ? 1 : -1;
  const bool is_lost = rung.kind == Rung::Kind::kLost;
  const int end = kRails[1 - rung.side] - (is_lost ? 60 * direction : 0);
  const std::string tip = is_lost
                              ? "m-5 -5l10 10m0 -10l-10 10"
                              : fmt::format("m{0} -4l{1} 4l{0} 4", -9 * direction, 9 * direction);
  return fmt::format(
      R"(<g fill="none" stroke="{0}"><path d="M{1} {2}H{3}"{4}/><path d="M{3} {2}{5}"/></g>)",
      colour_of(rung), kRails[rung.side], y, end, is_lost ? R"( stroke-dasharray="4 3")" : "", tip);
}

std::string draw_rung(const Rung& rung, int y) {
  const char* colour = colour_of(rung);
  if (rung.kind == Rung::Kind::kRemark)
    return draw_text(kMiddle, y - 3, "middle", colour, rung.text);
  const std::string time = draw_text(kRails[0] - 14, y + 4, "end", "#818b98", label(rung.time));
  if (rung.kind != Rung::Kind::kCall) {
    return time + draw_arrow(rung, y) + draw_text(kMiddle, y - 5, "middle", colour, rung.text);
  }
  const int rail = kRails[rung.side];
  return time + fmt::format(R"(<circle cx="{}" cy="{}" r="4" fill="{}"/>)", rail, y, colour) +
         (rung.side == 0 ? draw_text(rail + 10, y + 4, "start", colour, rung.text)
                         : draw_text(rail - 10, y + 4, "end", colour, rung.text));
}

}  // namespace

std::string draw_svg(const std::array<std::string, 2>& parties, const Ladder& ladder) {
  const int height = kTop + kStep * static_cast<int>(ladder.size() + 1);
  std::string svg = fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{0}" height="{1}" viewBox="0 0 {0} {1}" )"
      R"(font-family="sans-serif" font-size="12"><rect width="{0}" height="{1}" fill="#fff"/>)",
      kWidth, height);
  for (size_t side = 0; side < parties.size(); ++side) {
    svg += fmt::format(
        R"(<path d="M{} {}V{}" stroke="#818b98" stroke-width="2"/><g font-weight="bold">{}</g>)",
        kRails[side], kTop - 6, height,
        side == 0 ? draw_text(kRails[0] - 60, kTop - 14, "start", "#1f2328", parties[0])
                  : draw_text(kRails[1] + 60, kTop - 14, "end", "#1f2328", parties[1]));
  }
  int y = kTop;
  for (const Rung& rung : ladder) svg += "\n" + draw_rung(rung, y += kStep);
  return svg + "</svg>\n";
}

}  // namespace softrnic::ladder
