//! Password hashes: Argon2, and the two kinds that `mosquitto_passwd` 2.0 writes.

use std::alloc::System;
use std::num::NonZeroU32;
use std::sync::Arc;

use argon2::password_hash::PasswordHasher;
use argon2::password_hash::phc::{Output, PasswordHash};
use argon2::{Algorithm, Argon2, Block, Params, Version};
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use ring::{digest, pbkdf2};

/// The text of a hash that is known to parse.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Hash(Arc<str>);

/// Argon2's working memory, which one check after another can use. It comes from the system's allocator, since
/// mimalloc keeps a freed block for as long as the process is idle.
pub struct HashMemory(allocator_api2::vec::Vec<Block, System>);

impl HashMemory {
    /// glibc always unmaps an allocation above 32 MiB. Pages that are never touched cost nothing.
    const MIN_RESERVED_BLOCKS: usize = (33 << 20) / Block::SIZE;

    pub fn new() -> HashMemory {
        HashMemory(allocator_api2::vec::Vec::new_in(System))
    }

    fn blocks(&mut self, count: usize) -> Option<&mut [Block]> {
        if self.0.len() < count {
            self.0.try_reserve_exact(count.max(Self::MIN_RESERVED_BLOCKS) - self.0.len()).ok()?;
            self.0.resize(count, Block::new());
        }
        Some(&mut self.0)
    }
}

enum Scheme {
    Argon2(Box<PasswordHash>),
    /// `$7$rounds$salt$hash`
    Pbkdf2 {
        rounds: NonZeroU32,
        salt: Vec<u8>,
        hash: Vec<u8>,
    },
    /// `$6$salt$hash`
    Sha512 {
        salt: Vec<u8>,
        hash: Vec<u8>,
    },
}

impl Hash {
    /// Argon2id with 19 MiB and two passes.
    pub fn of(password: &str) -> anyhow::Result<Hash> {
        let hash = Argon2::default().hash_password(password.as_bytes());
        Ok(Hash(
            hash.map_err(|error| anyhow::anyhow!("cannot hash the password: {error}"))?.to_string().into(),
        ))
    }

    pub fn parse(text: &str) -> Option<Hash> {
        scheme(text).map(|_| Hash(text.into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Takes tens of milliseconds.
    pub fn verifies(&self, password: &[u8], memory: &mut HashMemory) -> bool {
        match scheme(&self.0) {
            Some(Scheme::Argon2(hash)) => {
                // `Output` compares in constant time.
                argon2_output(&hash, password, memory).is_some_and(|output| hash.hash == Some(output))
            }
            Some(Scheme::Pbkdf2 { rounds, salt, hash }) => {
                pbkdf2::verify(pbkdf2::PBKDF2_HMAC_SHA512, rounds, &salt, password, &hash).is_ok()
            }
            Some(Scheme::Sha512 { salt, hash }) => {
                digest::digest(&digest::SHA512, &[password, &salt].concat()).as_ref() == hash
            }
            None => false,
        }
    }
}

/// Hashes a password with a stored hash's salt and parameters. `None` if those are invalid, or need too much memory.
fn argon2_output(stored: &PasswordHash, password: &[u8], memory: &mut HashMemory) -> Option<Output> {
    let algorithm = Algorithm::try_from(stored.algorithm.as_str()).ok()?;
    let version = stored.version.map(Version::try_from).transpose().ok()?.unwrap_or_default();
    let params = Params::try_from(stored).ok()?;
    let blocks = memory.blocks(params.block_count())?;
    let mut output = vec![0; params.output_len()?];
    let argon2 = Argon2::new(algorithm, version, params);
    argon2.hash_password_into_with_memory(password, stored.salt.as_ref()?, &mut output, blocks).ok()?;
    Output::new(&output).ok()
}

fn scheme(text: &str) -> Option<Scheme> {
    let parts: Vec<&str> = text.split('$').map(|part| part.trim_end_matches('=')).collect();
    let bytes = |part: &str| BASE64_STANDARD_NO_PAD.decode(part).ok();
    let hash = |part: &str| bytes(part).filter(|hash| hash.len() == digest::SHA512_OUTPUT_LEN);
    Some(match parts[..] {
        ["", "6", salt, sum] => Scheme::Sha512 { salt: bytes(salt)?, hash: hash(sum)? },
        ["", "7", rounds, salt, sum] => {
            Scheme::Pbkdf2 { rounds: rounds.parse().ok()?, salt: bytes(salt)?, hash: hash(sum)? }
        }
        ["", "argon2id" | "argon2i" | "argon2d", ..] => Scheme::Argon2(
            PasswordHash::new(&parts.join("$")).ok().filter(|parsed| parsed.hash.is_some())?.into(),
        ),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_memory_serves_hashes_of_every_argon2_variant_and_size() {
        let mut memory = HashMemory::new();
        for (algorithm, version, kibibytes, lanes, length) in [
            (Algorithm::Argon2id, Version::V0x13, 64, 1, 32),
            (Algorithm::Argon2i, Version::V0x10, 256, 4, 16),
            (Algorithm::Argon2d, Version::V0x13, 35, 2, 64),
            (Algorithm::Argon2id, Version::V0x10, 64, 1, 32),
        ] {
            let argon2 =
                Argon2::new(algorithm, version, Params::new(kibibytes, 2, lanes, Some(length)).unwrap());
            let hash = Hash::parse(&argon2.hash_password(b"secret").unwrap().to_string()).unwrap();
            assert!(!hash.verifies(b"Secret", &mut memory), "{}", hash.as_str());
            assert!(hash.verifies(b"secret", &mut memory), "{}", hash.as_str());
        }
    }
}
