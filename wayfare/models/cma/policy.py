"""The `cma` agent's network: recurrent layers, with attention over the instruction and over the frame between them.

No layer reads a later layer's past, so each runs over whole episodes in one call. The recurrent layers are LSTMs,
which torch fuses on a CPU as well as on CUDA.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from wayfare.actions import ACTION_NAMES
from wayfare.models.cma.config import HEAD_WIDTH, CmaModelConfig
from wayfare.models.cma.preprocessing import FEATURE_GRID_SIZE, FrameFeatures
from wayfare.models.cma.vocabulary import FULL_STOP, PAD
from wayfare.models.encoders.resnet import FrameEncoder

_MAX_SENTENCES = 16
"""The number of sentence positions that are embedded, counted from either end."""
_CELL_WIDTH = 64
_ODOMETRY_SIZE = 7
_POSITION_SCALE = 5.0
_DISPLACEMENT_SCALE = 0.25
"""The lengths in meters that normalize a position and a step to about 1."""


class CmaStepInputs(NamedTuple):
    """B episodes of T steps. Padding goes at the end, where it changes nothing before it."""

    frame_indices: Tensor
    """int64 [B, T]: each step's index into the frame features. Episodes may share frames."""
    previous_actions: Tensor
    """int64 [B, T]: the action before, or STOP at the start."""
    odometry: Tensor
    """float32 [B, T, 3]: `gps`, then `compass`."""


class CmaOutput(NamedTuple):
    logits: Tensor
    """[B, T, 6], by action id."""
    progress: Tensor
    """[B, T]: the predicted fraction of the path that is completed."""
    states: Tensor
    """[B, state_size], after the last step."""


def _run_lstm(lstm: nn.LSTM, inputs: Tensor, state: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, tuple]:
    # Many CPUs have no bfloat16 LSTM, and a cell that sums hundreds of steps needs the precision.
    with torch.autocast(inputs.device.type, enabled=False):
        return lstm(inputs.float(), state)


class _InstructionEncoder(nn.Module):
    """A bidirectional LSTM with sentence position embeddings. It outputs every layer's keys and values."""

    def __init__(self, words: int, width: int, layers: int) -> None:
        super().__init__()
        self.words = nn.Embedding(words, width // 2)
        self.before = nn.Embedding(_MAX_SENTENCES, width)
        self.after = nn.Embedding(_MAX_SENTENCES, width)
        self.forwards, self.backwards = (nn.LSTM(width // 2, width // 2, batch_first=True) for _ in range(2))
        self.out = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, layers * 2 * width))
        for embedding in (self.before, self.after):
            nn.init.normal_(embedding.weight, std=0.1)

    def forward(self, ids: Tensor) -> Tensor:
        words = self.words(ids)
        # Reversing each text in place keeps its padding last. Packed sequences would lose the fused kernel.
        reverse = (((ids != PAD).sum(1, keepdim=True) - 1) - torch.arange(ids.shape[1], device=ids.device)).clamp(min=0)
        reverse = reverse[..., None].expand_as(words)
        backwards = _run_lstm(self.backwards, words.gather(1, reverse))[0].gather(1, reverse)
        ends = (ids == FULL_STOP).long()
        before = ends.cumsum(1) - ends
        after = ends.sum(1, keepdim=True) - before
        sentence_embeddings = self.before(before.clamp(max=_MAX_SENTENCES - 1)) + self.after(
            after.clamp(max=_MAX_SENTENCES - 1)
        )
        return self.out(torch.cat([_run_lstm(self.forwards, words)[0], backwards], 2) + sentence_embeddings)


class _RecurrentAttentionLayer(nn.Module):
    """An LSTM, cross-attention over the instruction, and a feed-forward block, each with a residual."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.memory = nn.LSTM(width, width, batch_first=True)
        self.query = nn.Linear(width, width)
        self.read = nn.Linear(width, width)
        self.mix = nn.Sequential(nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width))
        # A route segment lasts tens of steps, so some forget gates are initialized with a large bias.
        with torch.no_grad():
            self.memory.get_parameter("bias_hh_l0")[width : 2 * width] = torch.linspace(0, 4, width)

    def forward(self, hidden_states: Tensor, text: Tensor, token_mask: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        output, cell = (tensor[None].contiguous() for tensor in state.chunk(2, 1))
        recurrent_output, after = _run_lstm(self.memory, self.norms[0](hidden_states), (output, cell))
        hidden_states = hidden_states + recurrent_output
        parts = self.query(self.norms[1](hidden_states)), *text.chunk(2, 2)
        query, keys, values = (tensor.unflatten(2, (-1, HEAD_WIDTH)).transpose(1, 2) for tensor in parts)
        # Written out, because the fused kernel's bfloat16 backward pass is ten times slower on a CPU at these sizes.
        scores = (query * HEAD_WIDTH**-0.5 @ keys.mT).masked_fill_(~token_mask[:, None, None], -torch.inf)
        read = scores.softmax(3) @ values
        hidden_states = hidden_states + self.read(read.transpose(1, 2).flatten(2))
        return hidden_states + self.mix(self.norms[2](hidden_states)), torch.cat(after, 2)[0]


class CmaPolicy(nn.Module):
    """Gives the next action's logits at every step of some episodes.

    Args:
        shape: The sizes.
        words: The vocabulary's size.
        feature_size: The backbone's, or 0.
    """

    def __init__(self, shape: CmaModelConfig, words: int, feature_size: int = 0) -> None:
        super().__init__()
        width = shape.hidden
        self.reader = _InstructionEncoder(words, width, shape.layers)
        self.encoder = FrameEncoder(1 if feature_size else 4, shape.frame_size, shape.widths, shape.blocks, shape.patch)
        rows, columns, channels = self.encoder.shape
        cells = rows * columns + (FEATURE_GRID_SIZE * FEATURE_GRID_SIZE if feature_size else 0)
        self.to_cells = nn.Linear(channels, _CELL_WIDTH)
        self.features_to_cells = nn.Linear(feature_size, _CELL_WIDTH) if feature_size else None
        self.cell_places = nn.Parameter(torch.randn(cells, _CELL_WIDTH) * 0.3)
        self.view = nn.Linear(cells * _CELL_WIDTH, width)
        self.previous = nn.Embedding(len(ACTION_NAMES), width)
        self.odometry = nn.Linear(_ODOMETRY_SIZE, width) if shape.odometry else None
        self.layers = nn.ModuleList(_RecurrentAttentionLayer(width) for _ in range(shape.layers))
        self.seek = nn.Linear(width, _CELL_WIDTH)
        self.found = nn.Linear(_CELL_WIDTH, width)
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, len(ACTION_NAMES) + 1))
        nn.init.normal_(self.previous.weight, std=0.3)
        self._state_sizes = [2, *[2 * width] * shape.layers]
        self.state_size = sum(self._state_sizes)
        """The last `gps`, and each layer's output and cell."""

    def forward(self, ids: Tensor, frame_features: FrameFeatures, steps: CmaStepInputs) -> CmaOutput:
        """Run whole episodes from their starts. `ids` is int64 [B, L], padded at the end."""
        states = steps.odometry.new_zeros(len(ids), self.state_size)
        return self.forward_from_states(self.reader(ids), ids != PAD, frame_features, steps, states)

    def forward_from_states(
        self, text: Tensor, token_mask: Tensor, frame_features: FrameFeatures, steps: CmaStepInputs, states: Tensor
    ) -> CmaOutput:
        """Continue from `states`. `text` [B, L, D] is the output of `reader`, and `token_mask` is bool [B, L]."""
        last_gps, *layer_states = states.split(self._state_sizes, 1)
        cells = self.to_cells(self.encoder(frame_features.frames).flatten(1, 2))
        if self.features_to_cells is not None:
            cells = torch.cat([cells, self.features_to_cells(frame_features.features.float())], 1)
        hidden_states = functional.embedding(steps.frame_indices, self.view(cells.flatten(1))) + self.previous(
            steps.previous_actions
        )
        if self.odometry is not None:
            hidden_states = hidden_states + self.odometry(_encode_odometry(steps.odometry, last_gps))
        for layer_index, (layer, words) in enumerate(zip(self.layers, text.chunk(len(self.layers), 2), strict=True)):
            hidden_states, layer_states[layer_index] = layer(
                hidden_states, words, token_mask, layer_states[layer_index]
            )
            if layer_index == 0:
                hidden_states = hidden_states + self._attend_to_frame(hidden_states, cells, steps.frame_indices)
        outputs = self.head(hidden_states).float()
        return CmaOutput(
            outputs[..., :-1], outputs[..., -1].tanh(), torch.cat([steps.odometry[:, -1, :2], *layer_states], 1)
        )

    def _attend_to_frame(self, hidden_states: Tensor, cells: Tensor, rows: Tensor) -> Tensor:
        """Attend to the grid cells of each step's frame, with the first layer's output as the query."""
        cells = (cells + self.cell_places.to(cells.dtype)).index_select(0, rows.flatten()).unflatten(0, rows.shape)
        weights = ((cells * self.seek(hidden_states)[:, :, None]).sum(3) / _CELL_WIDTH**0.5).softmax(2)
        return self.found((cells * weights[..., None].to(cells.dtype)).sum(2))


def _encode_odometry(odometry: Tensor, last_gps: Tensor) -> Tensor:
    """Return [B, T, 7]: heading, last displacement, position and distance from the start, in the body frame."""
    gps = odometry[..., :2]
    heading = torch.polar(torch.ones_like(odometry[..., 2]), odometry[..., 2])
    displacement = gps.diff(dim=1, prepend=last_gps[:, None])
    # `gps` is ahead and right while `compass` grows to the left, so this product turns it into the body's frame.
    position, displacement = (
        torch.view_as_complex(tensor.contiguous()) * heading
        for tensor in (gps / _POSITION_SCALE, displacement / _DISPLACEMENT_SCALE)
    )
    return torch.cat([*map(torch.view_as_real, (heading, displacement, position)), position.abs()[..., None]], 2)
