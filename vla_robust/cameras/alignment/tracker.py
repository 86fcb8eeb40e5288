"""Follows one camera's placement from frame to frame."""

from dataclasses import replace

import cv2
import numpy as np

from vla_robust.cameras.alignment.fit import is_textured, measure, refine
from vla_robust.cameras.alignment.placement import Placement
from vla_robust.cameras.alignment.reference import Reference
from vla_robust.cameras.alignment.texture import FEATURE_SIDE, Texture
from vla_robust.cameras.alignment.view import SHOWS, View
from vla_robust.cameras.alignment.warps import shrunk

_UNCHANGED, _LONGEST_WAIT = 0.25, 16


class Tracker:
    """Most frames cost one or two comparisons. A search runs only when they fail, and less often if it does.

    A bump is measured against the frame before it, whose objects are still in their places. That works on a
    table with nothing else to match.

    Args:
        longest_wait: the most frames between two searches.
    """

    def __init__(self, reference: Reference, longest_wait: int = _LONGEST_WAIT) -> None:
        self.reference, self.placement = reference, Placement(reference.views[0])
        self.judged = False
        """Whether the last frame was clear enough to tell."""
        self._recent: list[Texture] = []
        """The last few frames whose placement is known."""
        self._before_break: list[Texture] = []
        self._known = self.placement
        self._wait, self._patience, self._longest_wait = 0, 1, longest_wait

    def interrupt(self) -> None:
        """Call it at a break, in which the scene may change. The placement stays, but not what was seen."""
        self.placement, self._known = (
            replace(each, last_seen=None) for each in (self.placement, self._known)
        )
        self._before_break, self._wait = self._recent, 0

    def update(self, frame: np.ndarray) -> Placement:
        """A frame that is not clear leaves the placement as it was."""
        # A copy, since the caller may write the next frame into the same array.
        seen, reference = View(shrunk(frame, FEATURE_SIDE).copy()), self.reference
        self._wait, self.judged = self._wait - 1, True
        if shown := reference.shown(seen):
            self._wait, self._patience = 0, 1
            return self._place(shown, seen)
        if self._recent and seen.share(self._recent[-1]) >= _UNCHANGED:
            return self._place(self._reviewed(seen), seen)
        self.judged = reference.is_clear(seen)
        if not self.judged or (self.placement.lost and self._wait > 0):
            return self.placement
        found = self._followed(seen) or reference.locate(seen)
        self._back_off()
        if found.lost:
            self.placement = replace(self._known, basis="lost")
            return self.placement
        return self._place(found, seen)

    def _place(self, placement: Placement, seen: Texture) -> Placement:
        stayed = placement is self._known or not (placement.moved or self._known.moved)
        self._recent = [*self._recent[-3:], seen] if stayed else [seen]
        self.placement = self._known = placement
        return placement

    def _followed(self, seen: Texture) -> Placement | None:
        """The last placement with the move since then, which a textured view then corrects."""
        if not (clear := [*filter(self.reference.is_clear, self._recent)][-2:]):
            return None
        before, last, known = clear[0], clear[-1], self._known
        moving = ~last.agrees(before) & (last.edges.sum(axis=0) > 0.01)
        weights = 1 - 0.95 * cv2.dilate(moving.astype(np.float32), np.ones((5, 5)))
        if not (fit := measure(View(last.frame, weights), seen)):
            return None
        warp, last_seen = (
            fit.warp @ known.warp,
            None if last in self._before_break else known.undo(last.frame),
        )
        if is_textured(known.view) and (direct := refine(known.view, seen, warp)) and direct.is_sure:
            return Placement(known.view, direct.warp, last_seen=last_seen)
        return (
            replace(known, warp=warp, last_seen=last_seen) if Placement(known.view, fit.warp).moved else known
        )

    def _reviewed(self, seen: Texture) -> Placement:
        """A camera may creep too slowly for two frames to differ, so the recording is asked now and then."""
        known = self._known
        if (
            self._wait > 0
            or (known.moved and not is_textured(known.view))
            or not self.reference.is_clear(seen)
        ):
            return known
        self._back_off()
        if known.moved and known.view.share(seen.seen_through(known.warp)) >= SHOWS:
            return known
        found = self.reference.locate(seen)
        return known if found.lost else replace(found, last_seen=known.last_seen if known.moved else None)

    def _back_off(self) -> None:
        self._wait, self._patience = self._patience, min(2 * self._patience, self._longest_wait)
