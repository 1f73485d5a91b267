//! The best class for each category of an unordered attribute.

use super::Table;
use super::objective::Gains;
use crate::control::Control;
use crate::error::Result;

const FAR: i128 = 1 << 125;

/// A class from `classes` for each block. With `cover`, each class gets at least one block.
/// Among equal optima, the lexicographically first.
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
        let own = classes.iter().map(|&class| sums[usize::from(class)]);
        let best = own.clone().max().unwrap_or(0);
        losses.extend(own.map(|gain| best - gain));
    }
    let losses = Losses { values: losses, classes: classes.len(), tolerance: gains.tolerance };
    let mut choices: Vec<usize> =
        (0..table.blocks.len()).map(|block| losses.favourite(block)).collect();
    if cover && !losses.uncovered(&choices).is_empty() {
        choices = losses.first_cover(control)?;
    }
    Ok(choices.into_iter().map(|choice| classes[choice]).collect())
}

/// What each block loses under each class, against its best class.
struct Losses {
    values: Vec<i128>,
    classes: usize,
    tolerance: i128,
}

/// A choice for every block, with the proof that it is the cheapest.
struct Cover {
    choices: Vec<usize>,
    loss: i128,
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

    fn uncovered(&self, choices: &[usize]) -> Vec<usize> {
        let mut covered = vec![false; self.classes];
        choices.iter().for_each(|&class| covered[class] = true);
        (0..self.classes).filter(|&class| !covered[class]).collect()
    }

    /// Lowers each block's class in turn, wherever the rest can still be covered as cheaply.
    fn first_cover(&self, control: &Control) -> Result<Vec<usize>> {
        let cheapest = self.cover(&[], control)?.expect("there are as many blocks as classes");
        let mut choices = cheapest.choices.clone();
        for block in 0..choices.len() {
            for class in 0..choices[block] {
                // Only a choice that is free at these prices can be part of a cheapest cover.
                let price = cheapest.class_prices[class] + cheapest.block_prices[block];
                if self.at(block, class) > price.max(0) + 2 * self.tolerance {
                    continue;
                }
                let fixed = [&choices[..block], &[class]].concat();
                if let Some(other) = self.cover(&fixed, control)?
                    && other.loss <= cheapest.loss + self.tolerance
                {
                    choices = other.choices;
                    break;
                }
            }
        }
        Ok(choices)
    }

    /// The cheapest cover whose first choices are `fixed`: the Hungarian method gives each
    /// missing class a block of its own, and the other blocks take their favourites.
    fn cover(&self, fixed: &[usize], control: &Control) -> Result<Option<Cover>> {
        let blocks = self.values.len() / self.classes;
        let (free, missing) = (fixed.len()..blocks, self.uncovered(fixed));
        if missing.len() > free.len() {
            return Ok(None);
        }
        // One extra block holds the class that is being placed.
        let mut holder: Vec<Option<usize>> = vec![None; blocks + 1];
        let (mut class_prices, mut block_prices) = (vec![0; self.classes], vec![0; blocks + 1]);
        for class in missing {
            control.check()?;
            holder[blocks] = Some(class);
            let (mut distance, mut previous) = (vec![FAR; blocks], vec![blocks; blocks]);
            let mut visited = vec![false; blocks + 1];
            let mut current = blocks;
            while let Some(moving) = holder[current] {
                visited[current] = true;
                let (mut nearest, mut step) = (current, FAR);
                for block in free.clone().filter(|&block| !visited[block]) {
                    let cost = self.at(block, moving) - class_prices[moving] - block_prices[block];
                    if cost < distance[block] {
                        (distance[block], previous[block]) = (cost, current);
                    }
                    if distance[block] < step {
                        (nearest, step) = (block, distance[block]);
                    }
                }
                for block in fixed.len()..=blocks {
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
        let rest = free.map(|block| holder[block].unwrap_or_else(|| self.favourite(block)));
        let choices: Vec<usize> = fixed.iter().copied().chain(rest).collect();
        let loss = choices.iter().enumerate().map(|(block, &class)| self.at(block, class)).sum();
        Ok(Some(Cover { choices, loss, class_prices, block_prices }))
    }
}
