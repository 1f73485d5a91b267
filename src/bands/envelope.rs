//! The search for bands with rising means and a least size, over every point of a curve.
//!
//! This is functional pruning under an order constraint (Hocking, Rigaill, Fearnhead and Bourque,
//! 2020). A prefix is a division of the scores below some cut into bands. Its worth to the next band
//! is a function of that band's level, defined for the levels above that of its own last band. Only
//! the prefixes on the upper envelope of these functions can be part of the optimum, and they are
//! few. A prefix joins the envelope once the scan is `min_size` cases past its cut.

use std::ops::Range;

use super::curve::{Curve, Level, Partition, TIE};
use crate::control::Control;
use crate::error::Result;
use crate::work;

/// How far a band's level may lie outside a piece of the envelope, so that rounding cannot drop a
/// level that lies on the border between two pieces.
const SLACK: f64 = 1e-7;

/// What is possible for one cut.
pub struct Window {
    /// The points at which it can lie, in rising order.
    pub cuts: Vec<Range<usize>>,
    /// The lowest and the highest mean of the band that ends there.
    pub means: (f64, f64),
}

/// A division of the scores below a cut into bands with rising means.
#[derive(Clone, Copy)]
struct Prefix {
    cut: usize,
    /// The mean of its last band.
    mean: f64,
    value: f64,
    /// The position in `Envelope::members` of the same prefix without its last band.
    parent: usize,
}

/// A range of levels in which one prefix is the best start for the next band.
#[derive(Clone, Copy)]
struct Piece {
    low: Level,
    high: Level,
    member: usize,
}

struct Envelope<'a> {
    curve: &'a Curve<'a>,
    /// The lowest and the highest level that the next band can have.
    bottom: Level,
    top: Level,
    /// Every prefix that has been on an envelope. The first is the empty one.
    members: Vec<Prefix>,
    /// The pieces in rising order. They reach up to `top` without a gap.
    pieces: Vec<Piece>,
    spare: Vec<Piece>,
    steps: usize,
}

/// Returns the best partition with one cut, with two cuts, and so on, whose cuts lie in `windows`.
/// It may miss a partition that one with fewer bands equals or beats. The second result is a
/// count of the steps taken.
pub fn search(
    curve: &Curve,
    windows: &[Window],
    control: &Control,
) -> Result<(Vec<Partition>, usize)> {
    let criterion = curve.criterion;
    let end = curve.point(curve.end());
    let empty = Prefix { cut: 0, mean: f64::NEG_INFINITY, value: 0.0, parent: 0 };
    let [bottom, top] = [criterion.level(0.0); 2];
    let mut envelope = Envelope {
        curve,
        bottom,
        top,
        members: Vec::new(),
        pieces: Vec::new(),
        spare: Vec::new(),
        steps: 0,
    };
    let mut partitions = Vec::new();
    let mut prefixes = vec![empty];
    for (number, window) in windows.iter().enumerate() {
        let mut waiting = std::mem::take(&mut prefixes).into_iter().peekable();
        let mut best: Option<(f64, Prefix)> = None;
        envelope.pieces.clear();
        envelope.bottom = criterion.level(window.means.0);
        envelope.top = criterion.level(window.means.1);
        // With rising means, every cut lies below the curve's chord.
        for cut in window.cuts.iter().cloned().flatten().filter(|&cut| curve.point(cut).sum < 0.0) {
            control.check()?;
            let point = curve.point(cut);
            let leaves_room =
                |prefix: &Prefix| curve.points[prefix.cut].cases + curve.min_size <= point.cases;
            while let Some(prefix) = waiting.next_if(leaves_room) {
                envelope.admit(prefix);
            }
            let rest = end - point;
            let ceiling = rest.mean();
            for piece in envelope.pieces.iter().take_while(|piece| piece.low.mean - SLACK < ceiling)
            {
                let parent = envelope.members[piece.member];
                let band = point - curve.point(parent.cut);
                let mean = band.mean();
                let is_in_piece = piece.low.mean - SLACK <= mean && mean <= piece.high.mean + SLACK;
                if !(is_in_piece && parent.mean + SLACK / 10.0 < mean && mean < ceiling) {
                    continue;
                }
                let value = parent.value + criterion.value(band);
                let prefix = Prefix { cut, mean, value, parent: piece.member };
                let whole = value + criterion.value(rest);
                if best.is_none_or(|best| whole > best.0 + TIE) {
                    best = Some((whole, prefix));
                }
                if number + 1 < windows.len() {
                    prefixes.push(prefix);
                }
            }
            envelope.steps += 3 + 3 * envelope.pieces.len();
        }
        partitions.extend(best.map(|(value, last)| Partition { cuts: envelope.cuts(last), value }));
        if prefixes.is_empty() {
            break;
        }
    }
    work::scalar(envelope.steps);
    Ok((partitions, envelope.steps))
}

impl Envelope<'_> {
    /// Gives the `newcomer` every level at which it beats the envelope. Its cut must be no earlier
    /// than that of any prefix on the envelope.
    fn admit(&mut self, newcomer: Prefix) {
        let member = self.members.len();
        let point = self.curve.point(newcomer.cut);
        let mut pieces = std::mem::take(&mut self.spare);
        let mut add = |low: Level, high: Level, member: usize| match pieces.last_mut() {
            _ if low.mean >= high.mean => {}
            Some(last) if last.member == member => last.high = high,
            _ => pieces.push(Piece { low, high, member }),
        };
        let least =
            self.curve.criterion.level(newcomer.mean.max(self.bottom.mean).min(self.top.mean));
        add(least, self.pieces.first().map_or(self.top, |piece| piece.low), member);
        for piece in &self.pieces {
            // Along a straight stretch of the curve, rounding and ties would otherwise leave a
            // sliver to every prefix. So the newcomer gets what is too close to call.
            let is_close = least.mean < piece.low.mean + SLACK / 10.0;
            let start = if is_close { piece.low } else { least.within(piece.low, piece.high) };
            add(piece.low, start, piece.member);
            if start.mean < piece.high.mean {
                let holder = self.members[piece.member];
                let between = point - self.curve.point(holder.cut);
                let lead = newcomer.value - holder.value + TIE / 100.0;
                let kept = self.curve.criterion.levels_reaching(lead, between, (start, piece.high));
                let (from, to) = kept.unwrap_or((start, start));
                add(start, from, member);
                add(from, to, piece.member);
                add(to, piece.high, member);
            }
        }
        if pieces.iter().any(|piece| piece.member == member) {
            self.members.push(newcomer);
        }
        self.steps += 20 + 6 * pieces.len();
        self.spare = std::mem::replace(&mut self.pieces, pieces);
        self.spare.clear();
    }

    fn cuts(&self, mut prefix: Prefix) -> Vec<usize> {
        let mut cuts = Vec::new();
        while prefix.cut > 0 {
            cuts.push(prefix.cut);
            prefix = self.members[prefix.parent];
        }
        cuts.reverse();
        cuts
    }
}
