#include "files/graph_file.h"

#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "files/file.h"
#include "files/npy.h"
#include "files/text_format.h"
#include "google/protobuf/json/json.h"
#include "graph/failure.h"
#include "proto/tensor_codec.h"
#include "utf8_validity.h"

namespace fuseline {
namespace {

namespace fs = std::filesystem;

absl::Status Parse(const fs::path& path, std::string_view text, v1::Graph& graph) {
  absl::ConsumePrefix(&text, "\xEF\xBB\xBF");
  if (!utf8_range::IsStructurallyValid(text) || text.find('\0') != std::string_view::npos) {
    return absl::InvalidArgumentError(
        "is not UTF-8 text; a graph file is protobuf JSON or text format, saved as UTF-8");
  }
  if (path.extension() == ".json" || absl::StripLeadingAsciiWhitespace(text).starts_with('{')) {
    // The legacy behaviour would read a null among a tensor's values as zero.
    return google::protobuf::json::JsonStringToMessage(
        text, &graph,
        {.allow_legacy_nonconformant_behavior = false, .case_insensitive_enum_parsing = true});
  }
  return ParseText(text, graph);
}

// Follows symbolic links before it judges, since they could lead anywhere.
absl::StatusOr<fs::path> ResolveInside(const fs::path& folder, const std::string& file) {
  std::error_code error;
  const fs::path resolved = fs::canonical(folder / file, error);
  if (error) return absl::ErrnoToStatus(error.value(), (folder / file).string());
  const fs::path relative = fs::relative(resolved, folder, error);
  if (fs::path(file).is_absolute() || relative.empty() || *relative.begin() == "..") {
    return absl::InvalidArgumentError(
        absl::StrCat(Quote(file), " must be a relative path inside the graph file's folder"));
  }
  return folder / file;
}

absl::Status LoadConstant(const fs::path& folder, v1::Tensor& constant) {
  if (!constant.data().empty() || !constant.values().empty()) {
    return absl::InvalidArgumentError("has both a file and elements of its own");
  }
  ASSIGN_OR_RETURN(const fs::path path, ResolveInside(folder, constant.file()));
  ASSIGN_OR_RETURN(v1::Tensor stored, ReadNpy(path));
  if (constant.dtype() == v1::DATA_TYPE_UNSPECIFIED) constant.set_dtype(stored.dtype());
  if (constant.shape().empty()) *constant.mutable_shape() = stored.shape();

  ASSIGN_OR_RETURN(const TensorType found, DecodeType(stored));
  ASSIGN_OR_RETURN(const TensorType declared, DecodeType(constant));
  if (declared.shape != found.shape || !Reinterpret(declared.element, stored)) {
    return absl::InvalidArgumentError(absl::StrCat("is declared as ", declared.ToString(), ", but ",
                                                   path.string(), " holds ", found.ToString()));
  }
  constant.set_data(std::move(*stored.mutable_data()));
  constant.clear_file();
  return absl::OkStatus();
}

absl::Status Load(const fs::path& path, std::string_view text, v1::Graph& graph) {
  RETURN_IF_ERROR(Parse(path, text, graph));
  const fs::path folder = path.has_parent_path() ? path.parent_path() : ".";
  for (v1::Tensor& constant : *graph.mutable_constants()) {
    if (constant.file().empty()) continue;
    RETURN_IF_ERROR(LoadConstant(folder, constant)).SetPrepend()
        << "constant " << Quote(constant.name()) << ": ";
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::Graph> ReadGraphFile(const fs::path& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  v1::Graph graph;
  if (const absl::Status status = Load(path, text, graph); !status.ok()) {
    return InFile(path, status);
  }
  return graph;
}

}  // namespace fuseline
