//! The header in which a TCP load balancer names its client, read without taking a byte of what
//! follows it, which may belong to TLS.

use std::io;
use std::net::IpAddr;

use ppp::{v1, v2};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

/// As much as tells the versions apart. Any header is longer.
const SIGNATURE: usize = v2::PROTOCOL_PREFIX.len();
const V2_FIXED_PART: usize = 16;
const V1_LONGEST: usize = 107;

/// The client's address, or `None` if the balancer speaks for itself, as in a health check.
pub async fn read(socket: &mut TcpStream) -> io::Result<Option<IpAddr>> {
    let mut header = Vec::new();
    extend(&mut header, socket, SIGNATURE).await?;
    if header == v2::PROTOCOL_PREFIX {
        extend(&mut header, socket, V2_FIXED_PART - SIGNATURE).await?;
        let length = u16::from_be_bytes([header[V2_FIXED_PART - 2], header[V2_FIXED_PART - 1]]);
        extend(&mut header, socket, length.into()).await?;
    } else {
        while header.starts_with(b"PROXY ") && !header.ends_with(b"\n") && header.len() < V1_LONGEST {
            let mut ahead = [0; V1_LONGEST];
            let seen = socket.peek(&mut ahead[header.len()..]).await?;
            let ahead = &ahead[header.len()..][..seen];
            let line = memchr::memchr(b'\n', ahead).map_or(seen.max(1), |end| end + 1);
            extend(&mut header, socket, line).await?;
        }
    }
    Ok(source(&header)?.map(|address| address.to_canonical()))
}

async fn extend(header: &mut Vec<u8>, socket: &mut TcpStream, more: usize) -> io::Result<()> {
    let start = header.len();
    header.resize(start + more, 0);
    socket.read_exact(&mut header[start..]).await.map(drop)
}

fn source(header: &[u8]) -> io::Result<Option<IpAddr>> {
    if header.starts_with(v2::PROTOCOL_PREFIX) {
        let header = v2::Header::try_from(header).map_err(io::Error::other)?;
        return Ok(match (header.command, header.addresses) {
            (v2::Command::Proxy, v2::Addresses::IPv4(pair)) => Some(pair.source_address.into()),
            (v2::Command::Proxy, v2::Addresses::IPv6(pair)) => Some(pair.source_address.into()),
            _ => None,
        });
    }
    // ppp slices the text by byte, so it must not meet a longer character.
    if !header.is_ascii() {
        return Err(io::Error::other("not a PROXY protocol header"));
    }
    Ok(match v1::Header::try_from(header).map_err(io::Error::other)?.addresses {
        v1::Addresses::Tcp4(pair) => Some(pair.source_address.into()),
        v1::Addresses::Tcp6(pair) => Some(pair.source_address.into()),
        v1::Addresses::Unknown => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use std::net::SocketAddr;
    use tokio::io::AsyncWriteExt;

    /// What `read` makes of `bytes` arriving in pieces, and what it leaves unread.
    #[tokio::main(flavor = "current_thread")]
    async fn receive(bytes: &[u8], piece: usize) -> (Option<Option<IpAddr>>, Vec<u8>) {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        near.set_nodelay(true).unwrap();
        let (mut far, _) = listener.accept().await.unwrap();
        let send = async move {
            for piece in bytes.chunks(piece) {
                near.write_all(piece).await.unwrap();
                tokio::task::yield_now().await;
            }
        };
        let (address, ()) = tokio::join!(read(&mut far), send);
        let mut rest = Vec::new();
        far.read_to_end(&mut rest).await.unwrap();
        (address.ok(), rest)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

        #[test]
        fn either_version_names_the_client_and_leaves_the_rest(ip: IpAddr, binary: bool, piece in 1..60_usize) {
            let pair = (SocketAddr::new(ip, 4711), SocketAddr::new(ip, 443));
            let mut bytes = if binary {
                v2::Builder::with_addresses(v2::Version::Two | v2::Command::Proxy, v2::Protocol::Stream, pair).build()?
            } else {
                v1::Addresses::from(pair).to_string().into_bytes()
            };
            bytes.extend(b"GET /\r\n");
            prop_assert_eq!(receive(&bytes, piece), (Some(Some(ip.to_canonical())), b"GET /\r\n".to_vec()));
        }

        #[test]
        fn noise_names_nobody(noise in "(PROXY (TCP4 )?)?[ \r\n.1é]{0,120}", piece in 1..60_usize) {
            prop_assert_eq!(receive(noise.as_bytes(), piece).0, None);
        }
    }
}
