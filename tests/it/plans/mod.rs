//! Plans from the command line: running, controlling and recovering them.

mod bytes;
mod checks;
mod control;
mod delegated;
mod examples;
mod failing;
mod formats;
mod input;
mod isolated;
mod items;
mod landing;
mod lists;
mod owner;
mod reading;
mod recovery;
mod revising;
mod running;
mod tools_in_copies;
mod undone;
mod values;
