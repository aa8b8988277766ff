//! A plain server holds no data, so it starts every copy that it is given at once.

pub fn start_copies_at_once(_server: &quorate::Server) {}
