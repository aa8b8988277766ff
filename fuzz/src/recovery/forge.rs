//! Damages files, and mostly makes their checksums right again, as `spec/storage.md` describes them.

use crate::dice::Dice;
use quorate::storage::{Disk, MemoryDisk};
use xxhash_rust::xxh3::xxh3_64_with_seed;

const MAGIC_AND_FORMAT: usize = 12;
const NODE_COPY: usize = 4096;
const HEADER: usize = 40;

pub fn directory(dice: &mut Dice<'_>, disk: &MemoryDisk) {
    let files = Vec::from_iter(disk.files());
    if files.is_empty() {
        return;
    }
    let (name, mut file) = dice.pick(&files);
    match (dice.below(16), name.strip_prefix("log-")) {
        (15, _) => return disk.remove_file(&name),
        (14, _) => file = dice.pick(&files).1,
        (13, _) => dice.damage(&mut file),
        (_, Some(segment)) => frames(dice, &mut file, segment.parse().unwrap(), disk.salt().unwrap()),
        _ if name == "node" => {
            blocks(dice, &mut file);
            file.resize(NODE_COPY, 0);
            file.extend_from_within(..);
        }
        _ => blocks(dice, &mut file),
    }
    disk.put_file(&name, &file);
}

/// Damages a snapshot or the node file.
pub fn blocks(dice: &mut Dice<'_>, file: &mut Vec<u8>) {
    let (mut bodies, mut rest) = (Vec::new(), file.get(MAGIC_AND_FORMAT..).unwrap_or_default());
    while bodies.last().is_none_or(|last: &Vec<u8>| !last.is_empty())
        && let Some(block) = word(rest, 0).and_then(|length| rest.split_off(..length + 8))
    {
        bodies.push(block[4..block.len() - 4].to_vec());
    }
    if bodies.is_empty() || dice.one_in(8) {
        return dice.damage(file);
    }
    let index = dice.below(bodies.len());
    dice.damage(&mut bodies[index]);
    // The first block is one short record.
    if let [length, fields @ ..] = &mut bodies[0][..] {
        *length = fields.len() as u8;
    }
    file.truncate(MAGIC_AND_FORMAT);
    let mut checksum = crc32fast::Hasher::new();
    checksum.update(file);
    for body in bodies {
        let block = [&(body.len() as u32).to_be_bytes()[..], &body].concat();
        checksum.update(&block);
        file.extend(block.into_iter().chain(checksum.clone().finalize().to_be_bytes()));
    }
}

/// Damages, drops or repeats one frame of a segment, and seals those after it in their new places.
fn frames(dice: &mut Dice<'_>, file: &mut Vec<u8>, segment: u64, salt: u64) {
    let (mut frames, mut rest) = (Vec::new(), &file[..]);
    while let Some(length) = word(rest, 20).filter(|length| *length > 0)
        && let Some(frame) = rest.split_off(..(HEADER + length).next_multiple_of(8))
    {
        frames.push((frame[..32].to_vec(), frame[HEADER..][..length].to_vec()));
    }
    if frames.is_empty() {
        return dice.damage(file);
    }
    let (index, size) = (dice.below(frames.len()), file.len());
    match dice.below(8) {
        ..4 => dice.damage(&mut frames[index].1),
        4 | 5 => frames[index].0[dice.below(32)] = dice.byte(),
        6 => frames[index].1 = dice.pick(&frames).1,
        _ => drop(frames.remove(index)),
    }
    file.clear();
    let keeps_lengths = dice.one_in(8);
    for (mut header, body) in frames {
        if !keeps_lengths {
            header[20..24].copy_from_slice(&(body.len() as u32).to_be_bytes());
        }
        header[24..28].copy_from_slice(&crc32fast::hash(&body).to_be_bytes());
        let place = [segment, file.len() as u64].map(u64::to_be_bytes);
        let seal = xxh3_64_with_seed(&[&header, place.as_flattened()].concat(), salt);
        file.extend(header.into_iter().chain(seal.to_be_bytes()).chain(body));
        file.resize(file.len().next_multiple_of(8), 0);
    }
    file.resize(file.len().max(size), 0);
}

fn word(bytes: &[u8], offset: usize) -> Option<usize> {
    Some(u32::from_be_bytes(*bytes.get(offset..)?.first_chunk()?) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::maker::Maker;
    use crate::recovery::{open, write};

    /// Otherwise a change of the format would leave the target testing nothing but checksums.
    #[test]
    fn forgeries_get_past_the_checksums() {
        // One snapshot, then one diff.
        let disk = MemoryDisk::new();
        for input in [&[0, 7][..], &[]] {
            write(&mut Maker::new(input), &disk).unwrap().unwrap();
        }
        for (index, name) in disk.files().into_keys().enumerate().filter(|(_, name)| name != "log-0000000002") {
            let forged = disk.fork();
            // Cuts the first block or frame after two bytes.

            directory(&mut Dice(&[index as u8, 0, 0, 0, 2, 3]), &forged);
            let error = open(&forged).err().expect(&name).to_string();
            assert!(error.contains("the bytes end too soon"), "{name}: {error}");
        }
    }
}
