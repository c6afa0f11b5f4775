// Line plots as SVG, to stand inside a page that styles them.

#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace fuseline {

struct Tick {
  double value;
  std::string label;
};

struct PlotPoint {
  double x;
  double milliseconds;
  // Shown on hovering. A point without any gets no marker.
  std::string note;
  bool hollow = false;
};

struct PlotLine {
  std::string name;
  std::vector<PlotPoint> points;
};

// Latency, on a logarithmic scale, against something else.
struct Plot {
  std::string x_title;
  // At least two, rising. The axis runs from the first to the last.
  std::vector<Tick> x_ticks;
  std::vector<PlotLine> lines;
  // A dashed level, if positive.
  double limit_milliseconds = 0;
};

// Round numbers from zero to `highest` or just beyond.
std::vector<Tick> LinearTicks(double highest);

// A <figure> with a legend. Empty if there are no points.
std::string DrawPlot(const Plot& plot);

// Fit for an element's text or a quoted attribute.
std::string EscapeHtml(std::string_view text);

}  // namespace fuseline
