#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "graph/failure.h"
#include "tests/cases/tables.h"
#include "tests/support/operator_fixture.h"
#include "tests/support/reference.h"
#include "tests/support/verify.h"

namespace fuseline::test {
namespace {

std::vector<Case> FromAllTables(std::vector<Case> Table::* part) {
  std::vector<Case> all;
  for (const char* name : {"add", "conv2d", "gemm", "locally_connected", "reduction"}) {
    const Table table = ReadTable(name);
    all.insert(all.end(), (table.*part).begin(), (table.*part).end());
  }
  return all;
}

absl::Status CheckTolerance(const Tolerance& tolerance, const Array& expected,
                            const std::vector<double>& got) {
  int64_t mismatches = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    if (!tolerance.Allows(got[i], expected[i].middle())) ++mismatches;
  }
  if (mismatches <= tolerance.mismatch_fraction * got.size()) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat(mismatches, " elements miss the table's tolerance"));
}

absl::Status CheckMostlyUnsaturated(const v1::Tensor& output) {
  const DTypeTraits& traits = Traits(TypeOf(output).element.dtype);
  const std::vector<double> codes = ValuesOf(output);
  const int64_t saturated =
      std::ranges::count(codes, traits.lowest) + std::ranges::count(codes, traits.highest);
  if (saturated * 10 <= std::ssize(codes)) return absl::OkStatus();
  return absl::OutOfRangeError(absl::StrCat(saturated, " of ", codes.size(), " codes saturate"));
}

std::string ReasonOf(const absl::Status& status) {
  return GetFailure(status).value_or(Failure{}).reason;
}

class ConformanceFixture : public OperatorFixture {
 protected:
  v1::ExecuteRequest RandomRequest(const Case& c, std::optional<Range> range) {
    std::vector<v1::Tensor> operands;
    operands.reserve(c.operands.size());
    for (const TensorType& type : c.operands) {
      operands.push_back(random(type.element, type.shape, range));
    }
    return RequestFor(c, std::move(operands));
  }

  void ExpectTablePasses(std::string_view name, size_t count) {
    const Table table = ReadTable(name);
    ASSERT_EQ(table.cases.size(), count);
    for (const Case& c : table.cases) {
      Expect(RandomRequest(c, c.fill), [=, this](const auto& request) -> absl::Status {
        ASSIGN_OR_RETURN(const v1::ExecuteResponse response, client().Execute(request));
        const std::vector<Array> expected = Reference(request);
        RETURN_IF_ERROR(Compare(expected, response));
        return CheckTolerance(c.tolerance, expected[0], ValuesOf(response.outputs(0)));
      });
    }
  }

  void ExpectCorrectInRange(v1::ExecuteRequest request) {
    Expect(std::move(request), [this](const auto& sent) -> absl::Status {
      ASSIGN_OR_RETURN(const v1::ExecuteResponse response, client().Execute(sent));
      RETURN_IF_ERROR(Verify(sent, response, /*samples=*/20'000));
      return CheckMostlyUnsaturated(response.outputs(0));
    });
  }
};

FUSELINE_SUITE_ON_EVERY_MAIN_LOOP(Conformance, ConformanceFixture);

TEST(ConformanceTables, HoldEveryCase) { EXPECT_EQ(FromAllTables(&Table::cases).size(), 1029); }

TEST_P(Conformance, AddCasesPass) { ExpectTablePasses("add", 59); }
TEST_P(Conformance, Conv2dCasesPass) { ExpectTablePasses("conv2d", 68); }
TEST_P(Conformance, GemmCasesPass) { ExpectTablePasses("gemm", 168); }
TEST_P(Conformance, LocallyConnectedCasesPass) { ExpectTablePasses("locally_connected", 14); }
TEST_P(Conformance, ReductionCasesPass) { ExpectTablePasses("reduction", 720); }

TEST_P(Conformance, FixedPointGemmIsExactOnInputsThatStayInRange) {
  for (const Case& c : ReadTable("gemm").cases) {
    const auto& [element, a] = c.operands[0];
    if (element.type_class() != TypeClass::kFixedPoint) continue;
    // Rounding halves upward adds 2^-(p+1) for each product, so long sums must be sparse. The
    // products themselves, of codes up to `most`, sum to about sqrt(terms) * most^2 / 3 / 2^p.
    const double room = std::floor(c.fill.high / 8);
    const double one = std::ldexp(1, element.fraction_bits);
    const int64_t gap = std::ceil(a[1] / (2 * one * room));
    const double most = std::floor(std::sqrt(3 * room * one / std::sqrt(CeilDiv(a[1], gap))));
    v1::ExecuteRequest request = RandomRequest(c, Range{-most, most});
    std::vector<double> sparse = ValuesOf(request.inputs(0));
    for (size_t i = 0; i < sparse.size(); ++i) {
      if (i % gap != 0) sparse[i] = 0;
    }
    *request.mutable_inputs(0) = FromValues(element, a, sparse);
    *request.mutable_inputs(2) = random(element, c.operands[2].shape, Range{-room, room});
    ExpectCorrectInRange(std::move(request));
  }
}

TEST_P(Conformance, QuantizedReductionsAreRightOnInputsThatStayInRange) {
  for (Case& c : ReadTable("reduction").cases) {
    ElementType& element = c.operands[0].element;
    if (element.type_class() != TypeClass::kQuantized) continue;
    element.zero_point = element.dtype == DType::kQAsymm8 ? 100 : -28;
    c.output.reset();
    // Factors stay near one and terms near zero.
    const bool product = c.op.starts_with("reduce op: PROD");
    const double centre = element.zero_point + (product ? 1 / element.scale : 0);
    const double spread = product ? 3 : 6;
    ExpectCorrectInRange(RandomRequest(c, Range{centre - spread, centre + spread}));
  }
}

TEST_P(Conformance, ConfigureOnlyRowsPlanWithoutElements) {
  const std::vector<Case> rows = FromAllTables(&Table::configure_only);
  ASSERT_EQ(rows.size(), 8 * 4 + 14);
  for (const Case& row : rows) {
    std::vector<v1::Tensor> operands;
    operands.reserve(row.operands.size());
    for (const auto& [element, shape] : row.operands) operands.push_back(Declared(element, shape));
    const auto plan = client().Explain(RequestFor(row, std::move(operands)));
    ASSERT_TRUE(plan.ok()) << row.id << ": " << plan.status();
    EXPECT_GT(plan->kernels_size(), 0) << row.id;
  }
}

TEST_P(Conformance, ValidRowsValidateAndRun) {
  std::vector<Case> rows = FromAllTables(&Table::validate);
  std::erase_if(rows, [](const Case& row) { return !row.valid; });
  ASSERT_EQ(rows.size(), 21);
  for (const Case& row : rows) {
    Expect(RandomRequest(row, {}), [this](const auto& request) -> absl::Status {
      ASSIGN_OR_RETURN(const v1::ValidateResponse verdict, client().Validate(request));
      ASSIGN_OR_RETURN(const v1::ExecuteResponse response, client().Execute(request));
      if (TypeOf(verdict.outputs(0)) == TypeOf(response.outputs(0)))
        return Verify(request, response);
      return absl::InternalError("Validate and Execute give different types");
    });
  }
}

TEST_P(Conformance, InvalidRowsAreRefusedAlikeByValidateAndExecute) {
  const std::map<std::string, std::vector<std::string>> expected = {
      {"bad_attribute", {"red_v3"}},
      {"output_mismatch", {"lc_v2", "lc_v5", "red_v0", "red_v4", "red_v6"}},
      {"rank_mismatch", {"conv_v2", "conv_v4"}},
      {"shape_mismatch",
       {"add_v4", "add_v11", "add_v12", "conv_v1", "conv_v3", "conv_v5", "lc_v3", "lc_v4",
        "lc_v6"}},
      {"type_mismatch", {"add_v1", "conv_v0", "conv_v6", "lc_v0", "lc_v1"}},
  };
  std::map<std::string, std::vector<std::string>> refused;
  for (const Case& row : FromAllTables(&Table::validate)) {
    if (row.valid) continue;
    const v1::ExecuteRequest request = RandomRequest(row, {});
    const absl::Status verdict = client().Validate(request).status();
    EXPECT_EQ(verdict.code(), absl::StatusCode::kInvalidArgument) << row.id;
    EXPECT_EQ(client().Execute(request).status(), verdict) << row.id;
    refused[ReasonOf(verdict)].push_back(row.id);
  }
  EXPECT_EQ(refused, expected);
}

}  // namespace
}  // namespace fuseline::test
