//! The best class for each category of an unordered attribute.

use std::collections::VecDeque;

use super::Table;
use super::objective::Gains;
use crate::control::Control;
use crate::error::Result;
use crate::work;

const FAR: i128 = 1 << 125;

/// Returns the class, from `classes`, that the best rule gives to each category. Each category is
/// one block of the table. With `cover`, every class gets at least one category. Among equal
/// optima, the result is the lexicographically first.
pub fn best_mapping(
    table: &Table,
    gains: &Gains,
    classes: &[u16],
    cover: bool,
    control: &Control,
) -> Result<Vec<u16>> {
    let mut sums = vec![0; table.classes];
    let mut losses = Vec::with_capacity(table.blocks.len() * classes.len());
    for block in 0..table.blocks.len() {
        sums.fill(0);
        gains.add(table.cells(block..block + 1), &mut sums);
        let class_gains = classes.iter().map(|&class| sums[usize::from(class)]);
        let best = class_gains.clone().max().unwrap_or(0);
        losses.extend(class_gains.map(|gain| best - gain));
    }
    let losses = Losses { values: losses, classes: classes.len(), tolerance: gains.tolerance };
    let mut choices: Vec<usize> =
        (0..table.blocks.len()).map(|block| losses.favourite(block)).collect();
    if cover && !losses.is_cover(&choices) {
        choices = losses.first_cover(control)?;
    }
    Ok(choices.into_iter().map(|choice| classes[choice]).collect())
}

/// For each category (a block of the table) and each class, how much less the category gains under
/// that class than under its best one.
struct Losses {
    values: Vec<i128>,
    classes: usize,
    tolerance: i128,
}

/// A class for every category (a block of the table), with the dual prices from the Hungarian
/// method which prove that no assignment using every class loses less.
struct Assignment {
    choices: Vec<usize>,
    class_prices: Vec<i128>,
    block_prices: Vec<i128>,
}

impl Losses {
    fn at(&self, block: usize, class: usize) -> i128 {
        self.values[block * self.classes + class]
    }

    fn favourite(&self, block: usize) -> usize {
        (0..self.classes).find(|&class| self.at(block, class) <= self.tolerance).unwrap_or(0)
    }

    fn is_cover(&self, choices: &[usize]) -> bool {
        let mut covered = vec![false; self.classes];
        choices.iter().for_each(|&class| covered[class] = true);
        !covered.contains(&false)
    }

    /// Returns a class for each category: the lexicographically first of the cheapest assignments
    /// that use every class. It starts from any one of them, and lowers each category's class in
    /// turn wherever later categories can make up for it at no loss.
    fn first_cover(&self, control: &Control) -> Result<Vec<usize>> {
        let Assignment { choices, class_prices, block_prices } = self.cover(control)?;
        let is_free = |block: usize, class: usize| {
            self.at(block, class) <= class_prices[class] + block_prices[block] + 2 * self.tolerance
        };
        let blocks = 0..choices.len();
        let takers = |class| blocks.clone().filter(|&block| is_free(block, class)).collect();
        let mut ties = Ties {
            takers: (0..self.classes).map(takers).collect(),
            may_grow: class_prices.iter().map(|&price| price <= 2 * self.tolerance).collect(),
            sizes: vec![0; self.classes],
            choices,
        };
        ties.choices.iter().for_each(|&class| ties.sizes[class] += 1);
        let mut allowance = self.tolerance;
        for block in blocks {
            let lower: Vec<usize> =
                (0..ties.choices[block]).filter(|&class| is_free(block, class)).collect();
            let moves = ties.moves(block, &lower);
            let change = |&(block, class): &(usize, usize)| {
                self.at(block, class) - self.at(block, ties.choices[block])
            };
            let loss: i128 = moves.iter().map(change).sum();
            if loss <= allowance {
                allowance -= loss;
                moves.into_iter().for_each(|(block, class)| ties.assign(block, class));
            }
            control.check()?;
        }
        Ok(ties.choices)
    }

    /// Returns a cheapest assignment of categories that uses every class. The Hungarian method
    /// gives each class a category of its own, and the other categories take their best classes.
    fn cover(&self, control: &Control) -> Result<Assignment> {
        let blocks = self.values.len() / self.classes;
        assert!(self.classes <= blocks, "each class needs a block");
        // One extra block holds the class that is being placed.
        let mut holder: Vec<Option<usize>> = vec![None; blocks + 1];
        let mut class_prices = vec![0; self.classes];
        let mut block_prices = vec![0; blocks + 1];
        for class in 0..self.classes {
            control.check()?;
            work::scalar(4 * blocks);
            holder[blocks] = Some(class);
            let mut distance = vec![FAR; blocks];
            let mut previous = vec![blocks; blocks];
            let mut visited = vec![false; blocks + 1];
            let mut current = blocks;
            while let Some(moving) = holder[current] {
                visited[current] = true;
                let mut nearest = current;
                let mut step = FAR;
                for block in (0..blocks).filter(|&block| !visited[block]) {
                    let cost = self.at(block, moving) - class_prices[moving] - block_prices[block];
                    if cost < distance[block] {
                        distance[block] = cost;
                        previous[block] = current;
                    }
                    // Among equally near blocks, one without a class ends the search.
                    if distance[block] < step + i128::from(holder[block].is_none()) {
                        nearest = block;
                        step = distance[block];
                    }
                }
                for block in 0..=blocks {
                    match holder[block] {
                        Some(class) if visited[block] => {
                            class_prices[class] += step;
                            block_prices[block] -= step;
                        }
                        _ => distance[block] -= step,
                    }
                }
                current = nearest;
            }
            while current != blocks {
                holder[current] = holder[previous[current]];
                current = previous[current];
            }
        }
        let choice = |block: usize| holder[block].unwrap_or_else(|| self.favourite(block));
        Ok(Assignment { choices: (0..blocks).map(choice).collect(), class_prices, block_prices })
    }
}

/// One of the cheapest assignments of categories to classes that use every class, with what is
/// needed to turn it into another that is as cheap.
struct Ties {
    choices: Vec<usize>,
    /// For each class, `sizes` has its number of categories, `takers` the positions of the
    /// categories that could take it at no loss, and `may_grow` whether it could have more than
    /// one.
    sizes: Vec<usize>,
    takers: Vec<Vec<usize>>,
    may_grow: Vec<bool>,
}

impl Ties {
    fn assign(&mut self, block: usize, class: usize) {
        self.sizes[std::mem::replace(&mut self.choices[block], class)] -= 1;
        self.sizes[class] += 1;
    }

    /// Returns the changes, as pairs of a category and its new class, that give the category
    /// `block` the first class in `wanted` that it can have at no loss. Only later categories
    /// change besides. The list is empty if no such class exists. The search runs back from the
    /// class that the category leaves.
    fn moves(&self, block: usize, wanted: &[usize]) -> Vec<(usize, usize)> {
        let Some(&first) = wanted.first() else { return Vec::new() };
        let left = self.choices[block];
        // A class that gains a block passes one on to the next class, or else grows as that shrinks.
        let mut onward: Vec<Option<(Option<usize>, usize)>> = vec![None; self.sizes.len()];
        let mut queue = VecDeque::from([left]);
        let mut has_shrunk = false;
        while let Some(next) = queue.pop_front().filter(|_| onward[first].is_none()) {
            let shrinks = self.sizes[next] > 1 && !std::mem::replace(&mut has_shrunk, true);
            let growing = (0..if shrinks { self.sizes.len() } else { 0 })
                .filter(|&class| self.may_grow[class])
                .map(|class| (class, None));
            let later = self.takers[next].iter().rev().take_while(|&&taker| taker > block);
            let passing = later.map(|&taker| (self.choices[taker], Some(taker)));
            for (class, passed) in growing.chain(passing) {
                if class != left && onward[class].is_none() {
                    onward[class] = Some((passed, next));
                    queue.push_back(class);
                    if class == first {
                        break;
                    }
                }
            }
        }
        let Some(mut class) = wanted.iter().copied().find(|&class| onward[class].is_some()) else {
            return Vec::new();
        };
        let mut moves = vec![(block, class)];
        while let Some((passed, next)) = onward[class] {
            moves.extend(passed.map(|taker| (taker, next)));
            class = next;
        }
        moves
    }
}
