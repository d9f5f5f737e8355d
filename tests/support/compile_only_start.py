"""`python -m compile_only_start CARDS train|eval FLAGS`: T5X on compile-only A100s, up to placing the weights."""

import os
import runpy
import sys

import jax

from coat_jax.devices.layout import MeshLayout
from coat_jax.planning.devices import A100, compile_only_devices


def stop(layout, *_):
    print(f"placing on {dict(layout.mesh.shape)} of {layout.platform}", flush=True)
    os._exit(0)


_, count, program, *flags = sys.argv
cards, real_devices = list(compile_only_devices(A100, int(count), 8)), jax.devices
jax.devices = lambda backend=None: real_devices(backend) if backend == "cpu" else cards
jax.local_devices = lambda *_, **__: [card for card in cards if card.process_index == 0]
jax.device_count, jax.local_device_count = lambda *_: len(cards), lambda *_: len(jax.local_devices())
jax.default_backend = lambda: "gpu"
type(cards[0]).memory_stats = lambda card: {"bytes_limit": A100.memory}
MeshLayout.put = stop
sys.argv = [program, *flags]
runpy.run_module(f"t5x.{program}", run_name="__main__", alter_sys=True)
