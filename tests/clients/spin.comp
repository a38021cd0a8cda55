#version 450
// One thread takes this many dependent steps. llvmpipe ends a loop after 65,535.
layout(local_size_x = 1) in;
layout(push_constant) uniform Work { uint steps; };
layout(binding = 0) buffer Result { uint value; };

void main() {
  uint x = value;
  for (uint i = 0; i < steps; ++i) x = x * 1664525u + 1013904223u + (x >> 7);
  value = x;
}
