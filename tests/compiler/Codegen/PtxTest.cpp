#include <gtest/gtest.h>

#include "compiler/Codegen/Ptx.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Regex.h"

namespace kiln {
namespace {

using testing::IsSubstring;

// The loop gives the PTX labels, whose `$` has a meaning in an `asm`, as `%` has.
constexpr const char *kTwoKernels = R"(
  llvm.mlir.global external @shared() {addr_space = 3 : i32, alignment = 16} : !llvm.array<0 x f32>
  llvm.func @first(%out: !llvm.ptr<1>, %limit: f32) attributes {nvvm.kernel} {
    %shared = llvm.mlir.addressof @shared : !llvm.ptr<3>
    %lane = nvvm.read.ptx.sreg.tid.x : i32
    %own = llvm.getelementptr %shared[%lane] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, f32
    %start = llvm.load %own : !llvm.ptr<3> -> f32
    llvm.br ^loop(%start : f32)
  ^loop(%x: f32):
    %square = llvm.fmul %x, %x : f32
    %next = llvm.fadd %square, %start : f32
    %again = llvm.fcmp "olt" %next, %limit : f32
    llvm.cond_br %again, ^loop(%next : f32), ^done
  ^done:
    llvm.store %next, %out : f32, !llvm.ptr<1>
    llvm.return
  }
  llvm.func @second() attributes {nvvm.kernel} {
    llvm.return
  }
)";

Image imageWithPtx() {
  mlir::MLIRContext context;
  context.loadDialect<mlir::NVVM::NVVMDialect>();
  auto module = mlir::parseSourceString<mlir::ModuleOp>(kTwoKernels, &context);
  BackEnd backEnd = ptxBackEnd(*Target::named("sm_90a"));
  std::string ptx = backEnd.emit(*backEnd.translate(*module), llvm::CodeGenFileType::AssemblyFile);
  return {.kernels = {{.name = "first"}, {.name = "second"}},
          .files = {{"kernel.ptx", ptx}},
          .loadable = "kernel.ptx"};
}

void expectLeftToDriver(const Image &image, const std::string &cause) {
  EXPECT_EQ(image.loadable, "kernel.ptx");
  EXPECT_FALSE(image.files.contains("kernel.cubin"));
  ASSERT_EQ(image.warnings.size(), 1U);
  EXPECT_PRED_FORMAT2(IsSubstring, cause, image.warnings[0]);
}

TEST(Ptx, RoundsAsWrittenAndAddressesSharedMemoryIn32Bits) {
  std::string ptx = imageWithPtx().files.at("kernel.ptx");
  EXPECT_PRED_FORMAT2(IsSubstring, ".target sm_90a", ptx);
  EXPECT_PRED_FORMAT2(IsSubstring, "mul.rn.f32", ptx);
  EXPECT_PRED_FORMAT2(IsSubstring, "add.rn.f32", ptx);
  EXPECT_TRUE(llvm::Regex(R"(ld\.shared[^,]*, \[%r[0-9]+\])").match(ptx)) << ptx;
}

TEST(Ptx, IsLeftToTheDriverIfNvrtcDoesNotLoad) {
  Image image = imageWithPtx();
  assemblePtx(image, *Target::named("sm_90a"), "./no-such-nvrtc.so");
  expectLeftToDriver(image, "no-such-nvrtc.so");
}

class WithNvrtc : public testing::Test {
  void SetUp() override {
    if (std::string_view(KILN_NVRTC).empty())
      GTEST_SKIP() << "no NVRTC was found";
  }
};

TEST_F(WithNvrtc, EveryKernelIsAssembled) {
  Image image = imageWithPtx();
  assemblePtx(image, *Target::named("sm_90a"), KILN_NVRTC);
  EXPECT_EQ(image.warnings, std::vector<std::string>());
  ASSERT_EQ(image.loadable, "kernel.cubin");
  EXPECT_TRUE(image.files.at("kernel.cubin").starts_with("\177ELF"));
  EXPECT_GT(image.kernels[1].registers, 0);
  EXPECT_GT(image.kernels[0].registers, image.kernels[1].registers);
}

TEST_F(WithNvrtc, AMissingKernelIsNoticed) {
  Image image = imageWithPtx();
  image.kernels.push_back({.name = "third"});
  assemblePtx(image, *Target::named("sm_90a"), KILN_NVRTC);
  expectLeftToDriver(image, "third");
}

TEST_F(WithNvrtc, SpillsAreReported) {
  std::string loads, stores;
  for (int i = 0; i < 64; ++i) {
    loads += llvm::formatv("ld.volatile.global.b32 %r{0}, [%rd + {1}];\n", i, 4 * i);
    stores += llvm::formatv("st.volatile.global.b32 [%rd + {1}], %r{0};\n", i, 4 * i);
  }
  Image image{.kernels = {{.name = "crowded"}}};
  image.files["kernel.ptx"] = ".visible .entry crowded(.param .u64 p) .maxnreg 32 {\n"
                              ".reg .b32 %r<64>; .reg .b64 %rd; ld.param.u64 %rd, [p];\n" +
                              loads + stores + "ret; }\n";
  assemblePtx(image, *Target::named("sm_90a"), KILN_NVRTC);
  EXPECT_EQ(image.kernels[0].registers, 32);
  EXPECT_GE(image.kernels[0].spillBytes, 32 * 4);
  ASSERT_EQ(image.warnings.size(), 1U);
  EXPECT_PRED_FORMAT2(IsSubstring, "crowded spills", image.warnings[0]);
}

} // namespace
} // namespace kiln
