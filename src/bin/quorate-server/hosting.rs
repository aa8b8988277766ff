//! A plain server holds no data, so it starts every copy that it is given at once.

use quorate::routing::Order;

pub fn start_copies_at_once(server: &quorate::Server) {
    let orders = server.shards();
    std::thread::spawn(move || {
        for order in orders {
            match order {
                Ok(Order::Start(start)) => start.started(),
                Ok(_) => {}
                Err(error) => log::debug!("no more orders for shards: {error}"),
            }
        }
    });
}
