//! Shares a step's sends and receives out among the warps of its block.

use perennial_shared::program::Transfer;

/// Cuts `transfers` into the smallest parts that a block can make at once. If there are too many words for
/// that, each part is one trip to memory. It makes no more than the step has `room` for.
#[inline]
pub(super) fn cut(transfers: &mut Vec<Transfer>, room: usize) {
    let longest = transfers.iter().map(|one| one.words).max().unwrap_or(0);
    let fits = |&size: &u32| {
        let parts: u32 = transfers.iter().map(|one| one.words.div_ceil(size)).sum();
        parts as usize <= room && (parts <= Transfer::AT_ONCE || size >= Transfer::LONG)
    };
    let mut sizes = (Transfer::SHORT..longest).step_by(Transfer::SHORT as usize);
    let Some(size) = sizes.find(fits) else { return };
    let parts = |whole: Transfer| {
        let firsts = (0..whole.words).step_by(size as usize);
        firsts.map(move |first| Transfer {
            slots: whole.slots + 8 * first,
            stage: whole.stage + first,
            words: size.min(whole.words - first),
            ..whole
        })
    };
    *transfers = transfers.iter().copied().flat_map(parts).collect();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn transfers_are_cut_as_small_as_the_warps_and_the_room_allow() {
        for (wholes, room, parts) in [
            (&[1, 64][..], 30, &[1, 64][..]),
            (&[8, 240], 30, &[8, 64, 64, 64, 48]),
            (&[8, 1008], 30, &[8, 192, 192, 192, 192, 192, 48]),
            (&[2304], 30, &[256; 9]),
            (&[2304], 3, &[768; 3]),
            (&[500, 500], 2, &[500, 500]),
        ] {
            let mut first = 0;
            let mut transfers = Vec::from_iter(wholes.iter().map(|&words| {
                first += words;
                Transfer {
                    slots: 8 * (first - words),
                    stride: 16,
                    stage: first - words,
                    words,
                }
            }));
            cut(&mut transfers, room);
            assert_eq!(Vec::from_iter(transfers.iter().map(|one| one.words)), parts);
            let mut next = 0;
            for one in transfers {
                assert_eq!([one.slots, one.stride, one.stage], [8 * next, 16, next]);
                next += one.words;
            }
        }
    }
}
