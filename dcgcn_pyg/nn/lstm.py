"""An LSTM over packed rows."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from dcgcn_pyg.nn.layout import Layout, to_device


class PackedLSTM(nn.LSTM):
    def over(self, x: Tensor, layout: Layout) -> Tensor:
        """`[R, input_size]` to each row's hidden state `[R, hidden_size]`, with no padding in between."""
        longest_first = (-layout.counts).argsort(kind="stable")
        steps = np.arange(layout.counts.max())[:, None]
        running = steps < layout.counts[longest_first]
        by_step = (layout.starts[longest_first] + steps)[running]
        rows = x.index_select(0, to_device(by_step, x.device)).to(next(self.parameters()).dtype)
        # Under autocast, torch gives questions of one length to oneDNN in bfloat16, even on a CPU without it.
        with torch.autocast("cpu", enabled=False):
            states = self(PackedSequence(rows, torch.from_numpy(running.sum(axis=1))))[0].data
        return states.index_select(0, to_device(by_step.argsort(), x.device))
