//! A key-value store that clients read by RMA: the server's own code takes no part in a look-up.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use ringfab::{Access, Addr, Buffer, Domain, Endpoint, Error, Progress, Region, Remote};

const PATIENCE: Duration = Duration::from_secs(30);
const BUCKETS: usize = 64;
/// A bucket is a key and a value, each padded with zeros to this length.
const FIELD: usize = 32;
const BUCKET: usize = 2 * FIELD;

fn main() -> Result<(), Error> {
    // A thread that sleeps when idle serves the reads.
    let domain = Domain::builder().progress(Progress::Thread).open()?;
    let server = domain.endpoint().bind(([127, 0, 0, 1], 0)).open()?;
    let table = domain.region(Buffer::zeroed(BUCKETS * BUCKET)).access(Access::READ).register()?;
    for (key, value) in [("Chile", "Santiago"), ("Japan", "Tokyo"), ("Kenya", "Nairobi")] {
        put(&table, key, value);
    }

    // A client needs the server's name and the table's `Remote`, and could be on another host.
    let client = Domain::open()?.endpoint().bind(([127, 0, 0, 1], 0)).open()?;
    let peer = client.insert(server.name())?;
    for key in ["Kenya", "Chile", "Atlantis"] {
        println!("{key}: {}", get(&client, peer, table.remote(), key)?.as_deref().unwrap_or("not found"));
    }

    let refusal = client.write(peer, table.remote(), "graffiti").wait(PATIENCE).expect_err("the table is read-only");
    println!("write: {}", refusal.error());
    Ok(())
}

/// The offsets of the buckets in which `key` may be, in the order to try them.
fn probe(key: &str) -> impl Iterator<Item = usize> + use<> {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    let home = hasher.finish() as usize % BUCKETS;
    (0..BUCKETS).map(move |step| (home + step) % BUCKETS * BUCKET)
}

fn text(field: &[u8]) -> &str {
    str::from_utf8(field).unwrap_or_default().trim_end_matches('\0')
}

fn put(table: &Region, key: &str, value: &str) {
    let is_free_or_ours = |&offset: &usize| {
        let mut field = [0; FIELD];
        table.read(offset, &mut field).is_ok() && ["", key].contains(&text(&field))
    };
    let offset = probe(key).find(is_free_or_ours).expect("the table has room");
    table.write(offset, format!("{key:\0<FIELD$}{value:\0<FIELD$}").as_bytes()).expect("the bucket is in the table");
}

fn get(client: &Endpoint, server: Addr, table: Remote, key: &str) -> Result<Option<String>, Error> {
    let mut bucket = Buffer::zeroed(BUCKET);
    for offset in probe(key) {
        bucket = client.read(server, table.offset(offset as u64), bucket).wait(PATIENCE)?.into_buffer();
        match text(&bucket[..FIELD]) {
            "" => break,
            found if found == key => return Ok(Some(text(&bucket[FIELD..]).to_owned())),
            _ => {}
        }
    }
    Ok(None)
}
