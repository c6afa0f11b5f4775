#include "server/tokens.h"

#include <openssl/crypto.h>

#include <algorithm>
#include <utility>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "files/file.h"
#include "worker/sha256.h"

namespace fuseline {

absl::Status Tokens::Read() {
  constexpr size_t kLeastLength = 16;
  ASSIGN_OR_RETURN(const std::string text, ReadFile(file_));
  std::vector<Entry> entries;
  int number = 0;
  for (const std::string_view line : absl::StrSplit(absl::StripPrefix(text, "\uFEFF"), '\n')) {
    ++number;
    const std::vector<std::string_view> words =
        absl::StrSplit(line, absl::ByAsciiWhitespace(), absl::SkipEmpty());
    if (words.empty() || words[0].starts_with('#')) continue;
    const bool admin = words.size() == 2 && words[1] == "admin";
    if ((words.size() > 1 && !admin) || words[0].size() < kLeastLength ||
        !std::ranges::all_of(words[0], absl::ascii_isgraph)) {
      return InFile(file_, absl::InvalidArgumentError(absl::StrCat(
                               "line ", number, " must be a token of at least ", kLeastLength,
                               " ASCII characters, alone or followed by `admin`")));
    }
    entries.push_back({Sha256(words[0]), admin ? Right::kAdmin : Right::kCompute});
  }
  LOG_IF_EVERY_N_SEC(WARNING, entries.empty(), 60)
      << "there are no tokens, so all calls are refused";
  const absl::MutexLock lock(mutex_);
  entries_ = std::move(entries);
  return absl::OkStatus();
}

Right Tokens::RightOf(std::string_view token) {
  const int64_t now = absl::ToUnixSeconds(absl::Now());
  if (second_read_ != now && second_read_.exchange(now) != now) {
    // A pipe can be read only once.
    std::error_code missing;
    const absl::Status read = is_other(status(file_, missing)) ? absl::OkStatus() : Read();
    LOG_IF_EVERY_N_SEC(ERROR, !read.ok(), 60) << "the tokens stay as they were: " << read.message();
  }
  const std::string digest = Sha256(token);
  Right right = Right::kProbe;
  const absl::ReaderMutexLock lock(mutex_);
  for (const Entry& entry : entries_) {
    if (CRYPTO_memcmp(entry.digest.data(), digest.data(), digest.size()) == 0) {
      right = std::max(right, entry.right);
    }
  }
  return right;
}

}  // namespace fuseline
