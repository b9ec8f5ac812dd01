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
        sequence = PackedSequence(
            x.index_select(0, to_device(by_step, x.device)), torch.from_numpy(running.sum(axis=1))
        )
        return self(sequence)[0].data.index_select(0, to_device(by_step.argsort(), x.device))
