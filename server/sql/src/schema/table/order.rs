//! A list in which an item moves in constant time.

/// Slots are numbered in the order in which they were added, and linked in a ring through slot 0.
pub(super) struct Order<T> {
    slots: Vec<Slot<T>>,
}

struct Slot<T> {
    item: Option<T>,
    previous: usize,
    next: usize,
}

/// What the first item comes after.
pub(super) const FRONT: usize = 0;

impl<T> Order<T> {
    pub fn new() -> Self {
        Self { slots: vec![Slot { item: None, previous: FRONT, next: FRONT }] }
    }

    pub fn last(&self) -> usize {
        self.slots[FRONT].previous
    }

    pub fn insert_after(&mut self, previous: usize, item: T) -> usize {
        let (slot, next) = (self.slots.len(), self.slots[previous].next);
        self.slots.push(Slot { item: Some(item), previous, next });
        (self.slots[previous].next, self.slots[next].previous) = (slot, slot);
        slot
    }

    pub fn get_mut(&mut self, slot: usize) -> Option<&mut T> {
        self.slots[slot].item.as_mut()
    }

    pub fn remove(&mut self, slot: usize) -> Option<T> {
        let item = self.slots[slot].item.take()?;
        let Slot { previous, next, .. } = self.slots[slot];
        (self.slots[previous].next, self.slots[next].previous) = (next, previous);
        Some(item)
    }

    pub fn into_vec(mut self) -> Vec<T> {
        std::iter::from_fn(|| self.remove(self.slots[FRONT].next)).collect()
    }
}
