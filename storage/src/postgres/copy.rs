//! Postgres's binary `COPY` format, which takes rows about twice as fast as `INSERT`.

use sqlx::{PgConnection, postgres::PgCopyIn};

use crate::{error::Error, format::segment::Segment};

/// Rows go out in pieces, so Postgres starts on them at once, and the driver, which keeps the room for what it is
/// given, keeps little.
const PIECE_BYTES: usize = 256 << 10;

pub(crate) struct CopyIn<'a> {
    copy: PgCopyIn<&'a mut PgConnection>,
    unsent: Vec<u8>,
}

impl<'a> CopyIn<'a> {
    pub async fn start(connection: &'a mut PgConnection, statement: &str) -> Result<Self, Error> {
        let header = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
        Ok(Self { copy: connection.copy_in_raw(statement).await?, unsent: header.into() })
    }

    /// Numbers are big-endian, and `None` is NULL.
    pub async fn push(&mut self, columns: &[Option<&[u8]>]) -> Result<(), Error> {
        self.unsent.extend_from_slice(&(columns.len() as i16).to_be_bytes());
        for column in columns {
            self.unsent.extend_from_slice(&column.map_or(-1, |bytes| bytes.len() as i32).to_be_bytes());
            self.unsent.extend_from_slice(column.unwrap_or_default());
        }
        if self.unsent.len() >= PIECE_BYTES {
            for piece in self.unsent.chunks(2 * PIECE_BYTES) {
                self.copy.send(piece).await?;
            }
            self.unsent.clear();
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Result<(), Error> {
        self.unsent.extend_from_slice(&(-1i16).to_be_bytes());
        self.copy.send(self.unsent).await?;
        self.copy.finish().await?;
        Ok(())
    }
}

pub(crate) async fn segments(connection: &mut PgConnection, segments: &[Segment]) -> Result<(), Error> {
    if segments.is_empty() {
        return Ok(());
    }
    let mut rows = CopyIn::start(connection, "COPY sakia.segments FROM STDIN (FORMAT binary)").await?;
    for Segment { bucket, state, tally, announced, supersedes, body } in segments {
        rows.push(&[
            Some(&state.last_op.0.to_be_bytes()),
            Some(&state.count.to_be_bytes()),
            Some(&state.live.to_be_bytes()),
            Some(&state.checksum.0.to_be_bytes()),
            Some(&tally.size.to_be_bytes()),
            Some(&tally.puts.to_be_bytes()),
            Some(&tally.removes.to_be_bytes()),
            Some(&tally.moves.to_be_bytes()),
            Some(&[u8::from(*announced)]),
            Some(&bucket.0),
            supersedes.as_deref(),
            Some(body),
        ])
        .await?;
    }
    rows.finish().await
}
