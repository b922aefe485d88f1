import pytest
import torch

import fxbt
from fxbt.configs.layers import resolve_partial, user_layer
from fxbt.model.architectures import tlob
from fxbt.train.profiles import with_profile
from tests.data.markets import as_dbn, exchange, saved
from tests.model.architectures.conftest import NARROW, network, normal


def test_bilinear_normalisation_mixes_one_over_time_with_one_over_features():
    norm, x = tlob.BilinearNorm(6, 10), 3 + 2 * normal(4, 6, 10)
    norm.log_shares.data = torch.tensor([0.3, 0.9]).log()

    def standard(axis):
        variance, mean = torch.var_mean(x, axis, correction=0, keepdim=True)
        return (x - mean) / (variance + tlob.VARIANCE_FLOOR).sqrt()

    torch.testing.assert_close(norm(x), 0.3 * standard(1) + 0.9 * standard(2))


def test_a_block_is_textbook_self_attention():
    block, x = tlob.TransformerBlock(5, 12), normal(3, 5, 12)
    plain = torch.nn.MultiheadAttention(12, tlob.HEADS, batch_first=True)
    plain.in_proj_weight, plain.in_proj_bias = block.projection.weight, block.projection.bias
    plain.out_proj = block.output
    placed = x + block.positions
    attended = placed + plain(placed, placed, placed)[0]
    torch.testing.assert_close(block(x), attended + block.feed_forward(attended))


def test_one_block_attends_over_bars_and_the_other_over_levels():
    net, seen = network("tlob", window_bars=3), []
    net.norm = net.over_time = torch.nn.Identity()
    net.over_levels.register_forward_pre_hook(lambda _, given: seen.extend(given))
    levels = torch.arange(10.0).repeat_interleave(4)
    net.read(torch.cat([torch.zeros(net.shape.features - 40), levels]).repeat(1, 3, 1))
    assert torch.equal(seen[0][0], torch.arange(10.0)[:, None].expand(10, 12))
    assert network("tlob", window_bars=3).over_time.positions.shape == (3, 40)


def test_it_refuses_data_with_no_book(trained, synthetic_file, tmp_path):
    quotes = saved(tmp_path / "quotes.dbn", as_dbn(exchange(1, 3000), "mbp-1"))
    for data, settings in ((synthetic_file, NARROW), (quotes, {"data.bars": "500ms"})):
        with pytest.raises(fxbt.InputError, match="has no order book"):
            fxbt.train(data, out=tmp_path / "run", config="tlob", settings=settings)
    with pytest.raises(fxbt.InputError, match="has no order book"):
        fxbt.backtest(synthetic_file, model=trained("tlob"))
    with pytest.raises(fxbt.InputError, match=r'tlob architecture needs features\.set = "book/1"'):
        settings = NARROW | {"features.set": "builtin/2"}
        fxbt.train(synthetic_file, out=tmp_path / "run", config="tlob", settings=settings)


def test_a_gpus_profile_does_not_make_it_train_for_longer():
    cpu, gpu = (with_profile(user_layer(["tlob"]), name) for name in ("cpu", "h100"))
    cpu, gpu = (resolve_partial(layer).train for layer in (cpu, gpu))
    assert (gpu.updates, gpu.batch) == (cpu.updates, cpu.batch) and gpu.profile == "h100"
