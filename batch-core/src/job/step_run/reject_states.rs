//! What a replay knows of each reject. A step may have millions of rejects, so the list is kept in a temporary file.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
};

/// An entry is a reject's number and its state.
const ENTRY: usize = 16;
const ENTRIES_PER_BLOCK: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// No record has been read for the reject yet.
    Open,
    /// An earlier replay has resolved the reject.
    Resolved,
    /// A record with this hash has been read for the reject.
    Taken(u64),
}

impl State {
    pub fn taken(record: &[u8]) -> Self {
        Self::Taken(twox_hash::XxHash3_128::oneshot(record) as u64 | 2)
    }

    fn entry(self, number: u64) -> [u8; ENTRY] {
        let state = match self {
            Self::Open => 0,
            Self::Resolved => 1,
            Self::Taken(hash) => hash,
        };
        (u128::from(number) << 64 | u128::from(state)).to_be_bytes()
    }

    fn of(entry: [u8; ENTRY]) -> (u64, Self) {
        let entry = u128::from_be_bytes(entry);
        let state = match entry as u64 {
            0 => Self::Open,
            1 => Self::Resolved,
            hash => Self::Taken(hash),
        };
        ((entry >> 64) as u64, state)
    }
}

/// The rejects in the order of their numbers. One block of them is in memory.
#[derive(Default)]
pub struct RejectStates {
    /// `None` while all the rejects fit one block.
    file: Option<File>,
    length: usize,
    /// The number of the first reject in each block.
    firsts: Vec<u64>,
    block: Vec<[u8; ENTRY]>,
    block_index: usize,
    /// No reject before this index is open.
    first_open: usize,
}

impl RejectStates {
    /// Adds a reject whose number is higher than all before it.
    pub fn push(&mut self, number: u64, state: State) -> io::Result<()> {
        self.enter_block_of(self.length)?;
        self.firsts.extend(self.block.is_empty().then_some(number));
        self.block.push(state.entry(number));
        self.length += 1;
        Ok(())
    }

    /// The index and the state of the reject with this number.
    pub fn find(&mut self, number: u64) -> io::Result<Option<(usize, State)>> {
        let Some(block) = self.firsts.partition_point(|&first| first <= number).checked_sub(1)
        else {
            return Ok(None);
        };
        self.enter_block_of(block * ENTRIES_PER_BLOCK)?;
        let found = self.block.binary_search_by_key(&number, |&entry| State::of(entry).0).ok();
        Ok(found.map(|at| (block * ENTRIES_PER_BLOCK + at, State::of(self.block[at]).1)))
    }

    pub fn set(&mut self, index: usize, state: State) -> io::Result<()> {
        self.enter_block_of(index)?;
        let entry = &mut self.block[index % ENTRIES_PER_BLOCK];
        *entry = state.entry(State::of(*entry).0);
        Ok(())
    }

    /// The number of the first reject that is open.
    pub fn first_open(&mut self) -> io::Result<Option<u64>> {
        while self.first_open < self.length {
            self.enter_block_of(self.first_open)?;
            if let (number, State::Open) =
                State::of(self.block[self.first_open % ENTRIES_PER_BLOCK])
            {
                return Ok(Some(number));
            }
            self.first_open += 1;
        }
        Ok(None)
    }

    fn enter_block_of(&mut self, index: usize) -> io::Result<()> {
        let (wanted, start_of) = (index / ENTRIES_PER_BLOCK, |block| {
            SeekFrom::Start((block * ENTRIES_PER_BLOCK * ENTRY) as u64)
        });
        if wanted != self.block_index {
            let file = match &mut self.file {
                Some(file) => file,
                None => self.file.insert(tempfile::tempfile()?),
            };
            file.seek(start_of(self.block_index))?;
            file.write_all(self.block.as_flattened())?;
            self.block.resize(
                (self.length - wanted * ENTRIES_PER_BLOCK).min(ENTRIES_PER_BLOCK),
                [0; ENTRY],
            );
            file.seek(start_of(wanted))?;
            file.read_exact(self.block.as_flattened_mut())?;
            self.block_index = wanted;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn states_survive_in_any_order_across_blocks() {
        let (mut states, mut numbers) =
            (RejectStates::default(), (1..=1000).map(|nth| nth * 3).collect::<Vec<u64>>());
        let first = |number| if number == 3 { State::Resolved } else { State::Open };
        numbers.iter().for_each(|&number| states.push(number, first(number)).unwrap());
        assert_eq!(states.first_open().unwrap(), Some(6));
        fastrand::Rng::with_seed(1).shuffle(&mut numbers);
        for &number in &numbers {
            let (index, state) = states.find(number).unwrap().unwrap();
            assert!(state == first(number) && states.find(number - 1).unwrap().is_none());
            states.set(index, State::taken(&number.to_le_bytes())).unwrap();
        }
        for number in numbers {
            assert!(states.find(number).unwrap().unwrap().1 == State::taken(&number.to_le_bytes()));
        }
        assert_eq!(states.first_open().unwrap(), None);
    }
}
