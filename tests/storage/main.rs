//! The data directory under crashes, damage and failing disks.

mod crashes;
mod damage;
mod format;
mod real;
mod rig;
mod writing;
