//! Plans from the command line: running, controlling and recovering them.

mod control;
mod delegated;
mod formats;
mod input;
mod owner;
mod recovery;
mod running;
