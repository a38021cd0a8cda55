// As PTX, which the driver compiles, so that building needs no toolkit. Each has the same parameters.
#pragma once

namespace gpuslice::measure {

// A thread's words start `at` and lie a `step` apart, up to the `end`.
#define GPUSLICE_EACH_WORD                                \
  ".reg .u64 at, end, total, step;\n"                     \
  ".reg .u32 block, width, thread, blocks, a, b, c, d;\n" \
  ".reg .pred yes;\n"                                     \
  "ld.param.u64 at, [words];\n"                           \
  "ld.param.u64 total, [count];\n"                        \
  "mad.lo.u64 end, total, 16, at;\n"                      \
  "mov.u32 block, %ctaid.x;\n"                            \
  "mov.u32 width, %ntid.x;\n"                             \
  "mov.u32 thread, %tid.x;\n"                             \
  "mov.u32 blocks, %nctaid.x;\n"                          \
  "mad.lo.u32 thread, block, width, thread;\n"            \
  "mad.wide.u32 at, thread, 16, at;\n"                    \
  "mul.lo.u32 blocks, blocks, width;\n"                   \
  "mul.wide.u32 step, blocks, 16;\n"

constexpr const char* kCudaKernels = R"(
.version 6.0
.target sm_50
.address_size 64

// Reads `count` words. The store, which almost never happens, keeps the loads from being dropped.
.visible .entry read_words(.param .u64 words, .param .u64 count, .param .align 16 .b8 value[16]) {
)" GPUSLICE_EACH_WORD R"(
  .reg .u32 sum;
  mov.u32 sum, 0;
again:
  setp.ge.u64 yes, at, end;
  @yes bra done;
  ld.global.cg.v4.u32 {a, b, c, d}, [at];
  add.u32 a, a, b;
  add.u32 c, c, d;
  add.u32 a, a, c;
  add.u32 sum, sum, a;
  add.u64 at, at, step;
  bra again;
done:
  setp.eq.u32 yes, sum, 0x9e3779b9;
  @yes st.global.u32 [end + -4], sum;
  ret;
}

.visible .entry write_words(.param .u64 words, .param .u64 count, .param .align 16 .b8 value[16]) {
)" GPUSLICE_EACH_WORD R"(
  ld.param.v4.u32 {a, b, c, d}, [value];
again:
  setp.ge.u64 yes, at, end;
  @yes ret;
  st.global.v4.u32 [at], {a, b, c, d};
  add.u64 at, at, step;
  bra again;
}

// Takes `count` steps, each of which needs the last one's result.
.visible .entry take_steps(.param .u64 words, .param .u64 count, .param .align 16 .b8 value[16]) {
  .reg .u64 at, left;
  .reg .f32 x;
  .reg .pred yes;
  ld.param.u64 at, [words];
  ld.param.u64 left, [count];
  ld.param.f32 x, [value];
again:
  fma.rn.f32 x, x, 0.999, 0.25;
  sub.u64 left, left, 1;
  setp.ne.u64 yes, left, 0;
  @yes bra again;
  setp.lt.f32 yes, x, 0.0;
  @yes st.global.f32 [at], x;
  ret;
}
)";

#undef GPUSLICE_EACH_WORD

}  // namespace gpuslice::measure
