"""Jobs on wgpu's Vulkan back end. Each function builds a step, which waits for its work."""

import os

os.environ["WGPU_BACKEND_TYPE"] = "Vulkan"

import wgpu
from wgpu.backends.wgpu_native.extras import set_instance_extras

set_instance_extras(backends=["Vulkan"])
device = wgpu.gpu.request_adapter_sync().request_device_sync()
MIX = "fn mix_up(seed: u32) -> u32 { var x = seed; for (var i = 0u; i < %du; i++) { x = x * 1664525u + (x >> 7u) + 1u; } return x; }"  # noqa: E501


def buffer(size):
    return device.create_buffer(size=size, usage=wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC)


def compute(groups, steps):
    code = """
        @group(0) @binding(0) var<storage, read_write> words: array<u32>;
        @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) at: vec3u) { words[at.x] = mix_up(at.x); }
    """
    shader = device.create_shader_module(code=MIX % steps + code)
    pipeline = device.create_compute_pipeline(layout="auto", compute={"module": shader})
    words = buffer(256 * groups)
    entries = [{"binding": 0, "resource": {"buffer": words, "offset": 0, "size": words.size}}]
    group = device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)

    def step():
        encoder = device.create_command_encoder()
        work = encoder.begin_compute_pass()
        work.set_pipeline(pipeline), work.set_bind_group(0, group), work.dispatch_workgroups(groups), work.end()
        device.queue.submit([encoder.finish()])
        return device.queue.read_buffer(words, 0, 4).cast("I")[0]

    return step


def render(side, steps):
    code = """
        @vertex fn corner(@builtin(vertex_index) i: u32) -> @builtin(position) vec4f {
            return vec4f(f32(i & 1u) * 4 - 1, f32(i >> 1u) * 4 - 1, 0, 1);
        }
        @fragment fn shade(@builtin(position) at: vec4f) -> @location(0) u32 { return mix_up(u32(at.x) * u32(at.y)); }
    """
    shader = device.create_shader_module(code=MIX % steps + code)
    pipeline = device.create_render_pipeline(
        layout="auto", vertex={"module": shader}, fragment={"module": shader, "targets": [{"format": "r32uint"}]}
    )
    usage = wgpu.TextureUsage.RENDER_ATTACHMENT | wgpu.TextureUsage.COPY_SRC
    frame = device.create_texture(size=(side, side, 1), format="r32uint", usage=usage)
    target = {"view": frame.create_view(), "load_op": "clear", "store_op": "store", "clear_value": (0, 0, 0, 0)}

    def step():
        encoder = device.create_command_encoder()
        work = encoder.begin_render_pass(color_attachments=[target])
        work.set_pipeline(pipeline), work.draw(3), work.end()
        device.queue.submit([encoder.finish()])
        return device.queue.read_texture({"texture": frame}, {"bytes_per_row": 256}, (1, 1, 1)).cast("I")[0]

    return step
