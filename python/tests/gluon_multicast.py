"""A Gluon kernel whose two blocks get one tile from a single TMA load."""

import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor


@gluon.jit
def copy_tile(x, out):
    tile = gl.allocate_shared_memory(x.dtype, x.block_shape, x.layout)
    arrived = mbarrier.allocate_mbarrier()
    mbarrier.init(arrived, count=1)
    mbarrier.expect(arrived, x.nbytes_per_cta)
    tma.async_load(x, [0, 0], arrived, tile, multicast=True)
    mbarrier.wait(arrived, 0)
    tma.async_store(out, [0, 0], tile)
    tma.store_wait(0)


def spread(x):
    out = torch.empty_like(x)
    layout = gl.NVMMASharedLayout(128, 16, cga_layout=[[0, 0]])
    tiles = (TensorDescriptor.from_tensor(each, list(x.shape), layout) for each in (x, out))
    copy_tile[1,](*tiles, num_ctas=2)
    return out
