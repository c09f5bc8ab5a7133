//! How one version is written in the pack: as it is, as a delta, encrypted, or both of those.

use std::borrow::Cow;
use std::io;

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::rand::{SecureRandom, SystemRandom};

use super::version::Hash;
use reyn_host::config::User;

/// Content that does not start with this is stored as it is.
const MAGIC: &[u8; 8] = b"\0reyn\x01\xff\xfe";
const HAS_BASE: u8 = 1;
const IS_ENCRYPTED: u8 = 2;
/// No envelope is longer.
pub const LONGEST: usize = MAGIC.len() + 1 + 32 + 8;

#[derive(Clone, Copy, Default)]
pub struct Envelope {
    /// Present if the payload is a delta.
    pub base: Option<Base>,
    pub is_encrypted: bool,
}

#[derive(Clone, Copy)]
pub struct Base {
    pub hash: Hash,
    /// What it costs to read all the deltas of the chain, in bytes. It falls along the chain.
    pub weight: u64,
}

impl Envelope {
    /// Also gives what follows the envelope.
    pub fn read(stored: &[u8]) -> Option<(Self, &[u8])> {
        let Some(rest) = stored.strip_prefix(MAGIC) else { return Some((Self::default(), stored)) };
        let (flags, rest) = rest.split_first()?;
        let is_encrypted = flags & IS_ENCRYPTED != 0;
        if flags & HAS_BASE == 0 {
            return Some((Self { base: None, is_encrypted }, rest));
        }
        let (hash, rest) = rest.split_first_chunk()?;
        let (weight, rest) = rest.split_first_chunk()?;
        let base = Base { hash: Hash(*hash), weight: u64::from_le_bytes(*weight) };
        Some((Self { base: Some(base), is_encrypted }, rest))
    }

    pub fn wrap<'a>(self, payload: &'a [u8], user: &User) -> io::Result<Cow<'a, [u8]>> {
        if self.base.is_none() && !self.is_encrypted && !payload.starts_with(MAGIC) {
            return Ok(payload.into());
        }
        let mut stored = MAGIC.to_vec();
        stored.push(
            self.base.map_or(0, |_| HAS_BASE) | if self.is_encrypted { IS_ENCRYPTED } else { 0 },
        );
        if let Some(base) = self.base {
            stored.extend(base.hash.0);
            stored.extend(base.weight.to_le_bytes());
        }
        if !self.is_encrypted {
            stored.extend_from_slice(payload);
            return Ok(stored.into());
        }
        let failed = |_| io::Error::other("a file's copy could not be encrypted");
        let mut nonce = [0; NONCE_LEN];
        SystemRandom::new().fill(&mut nonce).map_err(failed)?;
        stored.extend(nonce);
        let start = stored.len();
        stored.extend_from_slice(payload);
        let nonce = Nonce::assume_unique_for_key(nonce);
        let tag =
            key(user, true)?.seal_in_place_separate_tag(nonce, Aad::empty(), &mut stored[start..]);
        stored.extend_from_slice(tag.map_err(failed)?.as_ref());
        Ok(stored.into())
    }

    /// Gives the payload. `None` if it is damaged, or another user's.
    pub fn unwrap(mut stored: Vec<u8>, user: &User) -> Option<(Self, Vec<u8>)> {
        let (envelope, rest) = Self::read(&stored)?;
        let mut start = stored.len() - rest.len();
        if envelope.is_encrypted {
            let nonce = Nonce::assume_unique_for_key(*rest.first_chunk()?);
            start += NONCE_LEN;
            let opened =
                key(user, false).ok()?.open_in_place(nonce, Aad::empty(), &mut stored[start..]);
            let length = opened.ok()?.len();
            stored.truncate(start + length);
        }
        stored.drain(..start);
        Some((envelope, stored))
    }
}

fn key(user: &User, may_create: bool) -> io::Result<LessSafeKey> {
    let bytes = user.key_for("versions of files", may_create)?;
    let key = UnboundKey::new(&CHACHA20_POLY1305, bytes.as_ref());
    key.map(LessSafeKey::new).map_err(|_| io::Error::other("the key has the wrong length"))
}
