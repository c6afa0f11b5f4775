#include "client/load/plot.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "client/load/figures.h"

namespace fuseline {
namespace {

constexpr double kWidth = 900;
constexpr double kHeight = 400;
constexpr double kLeft = 70;
constexpr double kRight = kWidth - 30;
constexpr double kTop = 12;
constexpr double kBottom = kHeight - 52;

// What a histogram resolves. A logarithmic scale has no place for less.
constexpr double kLeastMilliseconds = 1e-3;

std::string Abbreviated(double number) {
  if (number >= 1e6) return absl::StrCat(number / 1e6, "M");
  return number >= 1e3 ? absl::StrCat(number / 1e3, "k") : absl::StrCat(number);
}

// 1, 2, 5, 10, 20 and so on, by index in either direction.
double RoundNumber(int index) {
  const int decade = static_cast<int>(std::floor(index / 3.0));
  const int step = index - 3 * decade;
  return (1 + step * step) * std::pow(10, decade);
}

int FirstRoundNumberFrom(double number) {
  int index = 3 * static_cast<int>(std::floor(std::log10(number)));
  while (RoundNumber(index) < number) ++index;
  return index;
}

std::vector<Tick> LogarithmicTicks(double lowest, double highest) {
  std::vector<Tick> ticks;
  for (int i = FirstRoundNumberFrom(lowest) - 1; i <= FirstRoundNumberFrom(highest); ++i) {
    ticks.push_back({RoundNumber(i), absl::StrCat(RoundNumber(i))});
  }
  return ticks;
}

class Canvas {
 public:
  Canvas(const Plot& plot, std::vector<Tick> y_ticks) : plot_(plot), y_ticks_(std::move(y_ticks)) {}

  std::string Axes() const {
    std::string svg;
    for (const Tick& tick : plot_.x_ticks) {
      const double x = X(tick.value);
      absl::StrAppend(&svg, Rule("grid", x, kTop, x, kBottom),
                      Text("middle", x, kBottom + 20, tick.label));
    }
    for (const Tick& tick : y_ticks_) {
      const double y = Y(tick.value);
      absl::StrAppend(&svg, Rule("grid", kLeft, y, kRight, y),
                      Text("end", kLeft - 8, y + 4, tick.label));
    }
    if (plot_.limit_milliseconds > 0) {
      const double y = Y(plot_.limit_milliseconds);
      absl::StrAppend(&svg, Rule("limit", kLeft, y, kRight, y),
                      Text("start", kLeft + 6, y + 16, "limit on p99"));
    }
    return absl::StrCat(svg, Text("middle", (kLeft + kRight) / 2, kHeight - 8, plot_.x_title),
                        "<g transform='rotate(-90)'>",
                        Text("middle", -(kTop + kBottom) / 2, 16, "latency, ms"), "</g>\n");
  }

  std::string Line(const PlotLine& line) const {
    std::string corners;
    std::string markers;
    for (const PlotPoint& point : line.points) {
      const double x = X(point.x);
      const double y = Y(point.milliseconds);
      absl::StrAppendFormat(&corners, "%.1f,%.1f ", x, y);
      if (point.note.empty()) continue;
      absl::StrAppendFormat(&markers,
                            "<circle%s cx='%.1f' cy='%.1f' r='4'><title>%s</title></circle>\n",
                            point.hollow ? " class='hollow'" : "", x, y, EscapeHtml(point.note));
    }
    return absl::StrCat("<polyline points='", corners, "'/>\n", markers);
  }

 private:
  double X(double value) const {
    const double from = plot_.x_ticks.front().value;
    return std::lerp(kLeft, kRight, (value - from) / (plot_.x_ticks.back().value - from));
  }

  double Y(double milliseconds) const {
    const double from = y_ticks_.front().value;
    return std::lerp(kBottom, kTop,
                     std::log(std::max(milliseconds, kLeastMilliseconds) / from) /
                         std::log(y_ticks_.back().value / from));
  }

  static std::string Rule(std::string_view style, double x1, double y1, double x2, double y2) {
    return absl::StrFormat("<path class='%s' d='M%.1f %.1fL%.1f %.1f'/>", style, x1, y1, x2, y2);
  }

  static std::string Text(std::string_view anchor, double x, double y, std::string_view text) {
    return absl::StrFormat("<text text-anchor='%s' x='%.1f' y='%.1f'>%s</text>\n", anchor, x, y,
                           EscapeHtml(text));
  }

  const Plot& plot_;
  const std::vector<Tick> y_ticks_;
};

}  // namespace

std::vector<Tick> LinearTicks(double highest) {
  const double step = highest > 0 ? RoundNumber(FirstRoundNumberFrom(highest / 8)) : 1;
  std::vector<Tick> ticks;
  for (int i = 0; i < 2 || ticks.back().value < highest; ++i) {
    ticks.push_back({i * step, Abbreviated(i * step)});
  }
  return ticks;
}

std::string DrawPlot(const Plot& plot) {
  std::vector<double> heights;
  for (const PlotLine& line : plot.lines) {
    for (const PlotPoint& point : line.points) heights.push_back(point.milliseconds);
  }
  if (heights.empty()) return "";
  if (plot.limit_milliseconds > 0) heights.push_back(plot.limit_milliseconds);
  const auto [lowest, highest] = std::ranges::minmax(heights);
  const Canvas canvas(plot, LogarithmicTicks(std::max(lowest, kLeastMilliseconds),
                                             std::max(highest, kLeastMilliseconds)));
  std::string lines;
  std::string legend;
  for (size_t i = 0; i < plot.lines.size(); ++i) {
    // From blue to red, in the lines' order.
    const std::string colour =
        absl::StrFormat("style='color:oklch(.63 .16 %d)'",
                        255 - 230 * i / std::max<size_t>(plot.lines.size() - 1, 1));
    absl::StrAppend(&lines, "<g ", colour, ">", canvas.Line(plot.lines[i]), "</g>\n");
    absl::StrAppend(&legend, "<span><i ", colour, "></i>", EscapeHtml(plot.lines[i].name),
                    "</span> ");
  }
  return absl::StrFormat(
      "<figure><svg viewBox='0 0 %g %g' role='img' aria-label='Latency against %s'>\n%s%s</svg>"
      "<figcaption>%s</figcaption></figure>\n",
      kWidth, kHeight, EscapeHtml(plot.x_title), canvas.Axes(), lines, legend);
}

std::string EscapeHtml(std::string_view text) {
  return absl::StrReplaceAll(
      Printable(text),
      {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&#39;"}});
}

}  // namespace fuseline
