//! Postgres's binary `COPY` format, which takes rows about twice as fast as `INSERT`.

use sqlx::PgConnection;

use crate::{error::Error, format::segment::Segment};

pub(crate) struct CopyBuffer(Vec<u8>);

impl CopyBuffer {
    pub fn with_capacity(bytes: usize) -> Self {
        let mut buffer = Vec::with_capacity(bytes + 32);
        buffer.extend_from_slice(b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0");
        Self(buffer)
    }

    /// Numbers are big-endian, and `None` is NULL.
    pub fn push(&mut self, columns: &[Option<&[u8]>]) {
        self.0.extend_from_slice(&(columns.len() as i16).to_be_bytes());
        for column in columns {
            self.0.extend_from_slice(&column.map_or(-1, |bytes| bytes.len() as i32).to_be_bytes());
            self.0.extend_from_slice(column.unwrap_or_default());
        }
    }

    pub async fn send(mut self, connection: &mut PgConnection, statement: &str) -> Result<(), Error> {
        self.0.extend_from_slice(&(-1i16).to_be_bytes());
        let mut copy = connection.copy_in_raw(statement).await?;
        // In pieces, since the driver copies what it is given and keeps the room.
        for piece in self.0.chunks(256 << 10) {
            copy.send(piece).await?;
        }
        copy.finish().await?;
        Ok(())
    }
}

pub(crate) async fn segments(connection: &mut PgConnection, segments: &[Segment]) -> Result<(), Error> {
    if segments.is_empty() {
        return Ok(());
    }
    let mut rows = CopyBuffer::with_capacity(segments.iter().map(|segment| segment.body.len() + 128).sum());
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
        ]);
    }
    rows.send(connection, "COPY sakia.segments FROM STDIN (FORMAT binary)").await
}
