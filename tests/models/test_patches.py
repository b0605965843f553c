"""The private torch and transformers APIs that `models.vlm` patches. These fail when a release changes one."""

import copy
import inspect

import pytest

torch = pytest.importorskip("torch", reason="install wayfare[models]")
pytest.importorskip("transformers", reason="install wayfare[models]")

from models import tiny_vlms as tiny  # noqa: E402
from models.one_thread import one_thread  # noqa: E402, F401
from transformers.cache_utils import DynamicLayer  # noqa: E402

from wayfare.models.vlm.patches.cache_layer import PreallocatedCacheLayer  # noqa: E402
from wayfare.models.vlm.patches.onednn import _OneDnnLinear  # noqa: E402
from wayfare.models.vlm.patches.window_attention import compute_window_layout, patch_window_attention  # noqa: E402


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch was built without oneDNN")
@torch.no_grad()
def test_onednn_operator_matches_linear():
    # Built directly, so that the operator runs on CPUs without AVX-512 too.
    layer = _OneDnnLinear(256, 8)
    inputs = torch.randn(2, 20, 256)
    torch.testing.assert_close(layer(inputs), torch.nn.functional.linear(inputs, layer.weight, layer.bias))


def test_preallocated_cache_layer_matches_dynamic_layer():
    buffer = torch.zeros(2, 1, 2, 8, 4)
    layer = PreallocatedCacheLayer(buffer, 0)
    reference = DynamicLayer()
    for length in (3, 1, 1):
        keys, values = torch.randn(2, 1, 2, length, 4)
        torch.testing.assert_close(layer.update(keys, values), reference.update(keys, values))
        assert layer.get_seq_length() == reference.get_seq_length()
    assert layer.keys.data_ptr() == buffer.data_ptr()
    assert vars(reference).keys() <= vars(layer).keys()


@torch.no_grad()
def test_window_attention_matches_unpatched_encoder():
    reference = tiny.build_model(tiny.qwen2_5_vl)[0].model.visual
    patched = copy.deepcopy(reference)
    patch_window_attention(patched)
    # A 12 x 10 grid has windows of several lengths.
    grids = torch.tensor([[1, 12, 10]] * 2)
    patches = torch.randn(240, 3 * 2 * 14 * 14)
    torch.testing.assert_close(
        patched(patches, grids, **compute_window_layout(patched, grids)).pooler_output,
        reference(patches, grids).pooler_output,
        atol=2e-3,
        rtol=1e-3,
    )
    patched_names, reference_names = (
        list(inspect.signature(encoder.blocks[0].attn.forward).parameters)[:-1] for encoder in (patched, reference)
    )
    assert patched_names == reference_names
