//! Where a server looks for its peers.
