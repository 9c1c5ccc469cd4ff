//! Reads strangers' greetings within a budget of memory, which only bytes that have come are charged to.

use std::io;

use sluice_model::link::Greeting;
use sluice_rpc::link;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::Semaphore;

/// A greeting's first portion is free. Only those of steps on hundreds of nodes are longer.
const PORTION_BYTES: u64 = 64 << 10;
const PORTIONS: usize = 512;
/// How many greetings are read to their end when the portions are used up, or none might ever give one back.
const OVERDRAFTS: usize = 4;

pub struct Greetings {
    portions: Semaphore,
    overdrafts: Semaphore,
}

impl Default for Greetings {
    fn default() -> Self {
        Self { portions: Semaphore::new(PORTIONS), overdrafts: Semaphore::new(OVERDRAFTS) }
    }
}

impl Greetings {
    pub async fn read(&self, socket: &mut (impl AsyncRead + Unpin)) -> io::Result<Greeting> {
        link::read_greeting(&mut self.read_frame(socket).await?.as_slice()).await
    }

    /// Of a frame that is too long, only the length.
    async fn read_frame(&self, socket: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
        let length = socket.read_u32().await?;
        let mut rest = socket.take(if length > link::MAX_GREETING_BYTES { 0 } else { length.into() });
        let (mut frame, mut held) = (length.to_be_bytes().to_vec(), Vec::new());
        while (&mut rest).take(PORTION_BYTES).read_to_end(&mut frame).await? > 0 && rest.limit() > 0 {
            match self.portions.try_acquire() {
                Ok(portion) => held.push(portion),
                Err(_) => {
                    held.push(self.overdrafts.acquire().await.map_err(io::Error::other)?);
                    rest.read_to_end(&mut frame).await?;
                }
            }
        }
        Ok(frame)
    }
}

#[cfg(test)]
mod tests {
    use std::pin::Pin;
    use std::task::{Context, Poll, Waker};

    use tokio::io::AsyncWriteExt;

    use super::*;

    fn poll<T>(future: Pin<&mut impl Future<Output = T>>) -> Poll<T> {
        future.poll(&mut Context::from_waker(Waker::noop()))
    }

    /// The sender of the longest greeting stalls after `bytes` of it.
    fn stalled(greetings: &Greetings, bytes: usize) -> impl Sized {
        let mut reading = Box::pin(async move {
            let (mut ours, mut theirs) = tokio::io::duplex(2 * link::MAX_GREETING_BYTES as usize);
            theirs.write_u32(link::MAX_GREETING_BYTES).await?;
            theirs.write_all(&vec![0; bytes]).await?;
            greetings.read_frame(&mut ours).await
        });
        assert!(poll(reading.as_mut()).is_pending());
        reading
    }

    #[test]
    fn only_bytes_that_have_come_are_charged_and_a_greeting_gets_through_when_all_are_spent() {
        let greetings = Greetings::default();
        let _silent: Vec<_> = (0..100).map(|_| stalled(&greetings, 0)).collect();
        assert_eq!(greetings.portions.available_permits(), PORTIONS);
        let slow: Vec<_> = (0..16).map(|_| stalled(&greetings, 32 * PORTION_BYTES as usize)).collect();
        assert_eq!(greetings.portions.available_permits(), 0);

        let whole = [&300_000_u32.to_be_bytes()[..], &vec![7; 300_000]].concat();
        let read = poll(std::pin::pin!(greetings.read_frame(&mut whole.as_slice())));
        assert!(matches!(read, Poll::Ready(Ok(frame)) if frame == whole));
        drop(slow);
        assert_eq!(greetings.portions.available_permits(), PORTIONS);
    }
}
