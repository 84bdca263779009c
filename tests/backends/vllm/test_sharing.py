"""When a pass shares its prompts. Timings and CUDA graphs exist only on a GPU, so these are fed."""

from math import inf
from types import SimpleNamespace

import pytest
import torch

from tests.engines import needs_vllm

pytestmark = needs_vllm


def test_the_least_width_is_that_of_the_first_clear_win(monkeypatch):
    from engine.backends.vllm import trials

    class Trial:
        def __init__(self, sharing, spans):
            ((rows, prompt, length),) = spans
            self.blocks = length // 16
            self.plain = lambda layers: 1000 + rows * length
            self.shared = lambda layers: 3100 + prompt + 2 * rows * (length - prompt)

    monkeypatch.setattr(trials, "_Trial", Trial)
    layers = [SimpleNamespace(kv_cache=range(300))]
    sharing = SimpleNamespace(layers=layers, longest=99999, is_cross=False, max_rows=200)
    # At 64 tokens it never wins, and 16,384 do not fit. With 2 rows and a long answer after
    # 4,096, it wins only narrowly.
    found = trials.time_sharing(sharing, lambda run: run())
    assert found == [(17, 256, 64), (9, 1024, inf), (5, 1024, 64), (3, 4096, inf), (2, 4096, 64)]


@pytest.fixture
def sharing():
    """Of one real layer's shape, on a runner that has a graph for each of a few batch sizes."""
    from vllm.config import CUDAGraphMode
    from vllm.v1.worker.gpu.cudagraph_utils import BatchExecutionDescriptor

    from engine.backends.vllm.sharing import Sharing, Threshold

    def graph(rows):
        return BatchExecutionDescriptor(CUDAGraphMode.FULL, rows, rows)

    def capture_model():
        assert sharing.is_active
        manager.graphs |= dict.fromkeys(manager._capture_descs[CUDAGraphMode.FULL], "twin")

    unmarked = dict.fromkeys(("alibi_slopes", "sinks", "logits_soft_cap"))
    layer = SimpleNamespace(
        impl=SimpleNamespace(forward=print, **unmarked),
        kv_cache=torch.zeros((4, 1, 16, 32)),
        sliding_window=None,
        **{"num_heads": 2, "head_size": 16, "head_size_v": 16},
    )
    group = SimpleNamespace(
        kv_cache_spec=None,
        kv_cache_group_id=0,
        layer_names=["only"],
        backend=SimpleNamespace(get_name=lambda: "FLASH_ATTN"),
        get_metadata_builder=lambda index: SimpleNamespace(build=print),
    )
    compilation = SimpleNamespace(
        static_forward_context={"only": layer}, pass_config=SimpleNamespace(fuse_attn_quant=False)
    )
    model = SimpleNamespace(is_encoder_decoder=False, max_model_len=999, dtype=torch.float32)
    manager = SimpleNamespace(graphs={graph(n): "own" for n in (2, 8, 16)}, _capture_descs={})
    runner = SimpleNamespace(
        vllm_config=SimpleNamespace(
            model_config=model,
            compilation_config=compilation,
            scheduler_config=SimpleNamespace(max_num_seqs=16),
        ),
        attn_groups=[[group]],
        max_model_len=999,
        block_tables=SimpleNamespace(input_block_tables=[torch.zeros((16, 64))]),
        cudagraph_manager=manager,
        capture_model=capture_model,
    )
    sharing = Sharing(runner)
    sharing.install([Threshold(9, 64, 64), Threshold(5, 256)])
    return SimpleNamespace(plan=sharing.plan, graph=graph, manager=manager)


@pytest.mark.parametrize(
    ("searches", "replayed"),
    [
        ([(2, 900, 1)], "own"),
        ([(5, 255, 1)], "own"),
        ([(5, 256, 1)], "twin"),
        ([(9, 64, 64)], "twin"),
        ([(9, 64, 65)], "own"),
        ([(2, 10, 1), (5, 256, 1)], "twin"),
        ([(5, 256, 1), (1, 1, 0)], "own"),  # a prompt of one token looks like a decode to vLLM
    ],
)
def test_a_pass_replays_the_twin_graph_only_where_sharing_pays(sharing, searches, replayed):
    from engine.backends.vllm.launcher import Launcher

    plans = [
        SimpleNamespace(row_ids=[f"{at}/{n}" for n in range(rows)], prompt_length=length, step=step)
        for at, (rows, length, step) in enumerate(searches)
    ]
    ids = [row for plan in plans for row in plan.row_ids]
    graph = sharing.graph(min(n for n in (2, 8, 16) if n >= len(ids)))
    batch = SimpleNamespace(req_ids=ids, num_reqs=len(ids))
    share = sharing.plan(SimpleNamespace(searches=plans), batch, graph, Launcher("cpu"))
    assert sharing.manager.graphs[graph] == replayed
    assert (share is not None) == (replayed == "twin")
