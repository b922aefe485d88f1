"""An LSTM that exports as ONNX's own operator, and so takes any number of bars."""

import torch
from torch import Tensor, nn

# torch orders its gates input, forget, cell, output.
_ONNX_GATES = (0, 3, 1, 2)


class Lstm(nn.Module):
    """One LSTM layer, whose hidden and cell states travel as one tensor."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.cell, self._width = nn.LSTM(width, width, batch_first=True), width

    def forward(self, x: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """`x` is [samples, bars, width], and the state [2, samples, width]."""
        samples, bars, width = x.shape
        hidden, memory = (x.new_zeros(2, samples, width) if state is None else state).split(1)
        if not torch.onnx.is_in_onnx_export():
            # cuDNN is only for long streams of bars. In training it would need the weights moved
            # into one block, away from a CUDA graph's addresses, and its gradient would be TF32.
            streams = state is not None
            with torch.backends.cudnn.flags(enabled=streams, deterministic=True, allow_tf32=False):
                y, after = self.cell(x, (hidden.contiguous(), memory.contiguous()))
            return y, torch.cat(after)
        inward, recurrent, *biases = (
            torch.cat([each.chunk(4)[gate] for gate in _ONNX_GATES])[None]
            for each in self.cell.parameters()
        )
        y, hidden, memory = torch.onnx.ops.symbolic_multi_out(
            "LSTM",
            (x.transpose(0, 1), inward, recurrent, torch.cat(biases, 1), None, hidden, memory),
            {"hidden_size": self._width},
            dtypes=[x.dtype] * 3,
            shapes=[(bars, 1, samples, width), *[(1, samples, width)] * 2],
        )
        return y[:, 0].transpose(0, 1), torch.cat([hidden, memory])
