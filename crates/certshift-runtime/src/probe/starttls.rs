//! Asking a server to start TLS, in the protocols that begin in plain text.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, Take};

/// The most that is read before TLS begins.
const MAX_BYTES: u64 = 64 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Starttls {
    Postgres,
    Mysql,
    Smtp,
    Imap,
    Ldap,
}

impl Starttls {
    /// Leaves `stream` where the TLS handshake begins. Nothing is buffered, so no byte that was sent
    /// in plain text can pass for a part of that handshake.
    pub(super) async fn negotiate(
        self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let mut peer = Peer(stream.take(MAX_BYTES));
        let (reply, name) = match self {
            Self::Postgres => (peer.postgres().await?, "PostgreSQL"),
            Self::Mysql => (peer.mysql().await?, "MySQL"),
            Self::Smtp => (peer.smtp().await?, "SMTP"),
            Self::Imap => (peer.imap().await?, "IMAP"),
            Self::Ldap => (peer.ldap().await?, "LDAP"),
        };
        Err(io::Error::other(match reply {
            Reply::Ready => return Ok(()),
            Reply::NoTls => format!("it speaks {name}, but does not offer TLS"),
            Reply::Refused(text) => format!("it refuses this client: {:.200}", text.trim()),
            Reply::OtherProtocol => format!("it does not speak {name}"),
        }))
    }
}

enum Reply {
    Ready,
    NoTls,
    /// The server ended the session with these words.
    Refused(String),
    OtherProtocol,
}

struct Peer<S>(Take<S>);

impl<S: AsyncRead + AsyncWrite + Unpin> Peer<S> {
    async fn postgres(&mut self) -> io::Result<Reply> {
        const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];
        self.send(&SSL_REQUEST).await?;
        Ok(match self.0.read_u8().await? {
            b'S' => Reply::Ready,
            b'N' => Reply::NoTls,
            _ => Reply::OtherProtocol,
        })
    }

    async fn mysql(&mut self) -> io::Result<Reply> {
        const CLIENT_SSL: u16 = 0x0800;
        // The flags are LONG_PASSWORD, PROTOCOL_41, SSL and SECURE_CONNECTION.
        const FLAGS: [u8; 4] = [0x01, 0x8a, 0, 0];
        const MAX_PACKET: [u8; 4] = [0, 0, 0, 1];
        const UTF8: u8 = 33;
        // The high byte of a packet's header is its sequence number, which is 0 in a greeting.
        let length = self.0.read_u32_le().await?;
        if u64::from(length) > MAX_BYTES {
            return Ok(Reply::OtherProtocol);
        }
        let flags = match self.bytes(length.into()).await?.as_slice() {
            // The flags follow the server's version, a connection id, a part of the salt and a filler.
            [10, greeting @ ..] => match greeting.splitn(2, |byte| *byte == 0).nth(1) {
                Some(&[_, _, _, _, _, _, _, _, _, _, _, _, _, low, high, ..]) => [low, high],
                _ => return Ok(Reply::OtherProtocol),
            },
            [0xff, _, _, text @ ..] => {
                return Ok(Reply::Refused(String::from_utf8_lossy(text).into_owned()));
            }
            _ => return Ok(Reply::OtherProtocol),
        };
        if u16::from_le_bytes(flags) & CLIENT_SSL == 0 {
            return Ok(Reply::NoTls);
        }
        self.send(&[&[32, 0, 0, 1][..], &FLAGS, &MAX_PACKET, &[UTF8], &[0; 23]].concat()).await?;
        Ok(Reply::Ready)
    }

    async fn smtp(&mut self) -> io::Result<Reply> {
        match self.smtp_reply().await? {
            greeting if greeting.starts_with("220") => {}
            greeting if greeting.starts_with(['4', '5']) => return Ok(Reply::Refused(greeting)),
            _ => return Ok(Reply::OtherProtocol),
        }
        self.send(b"EHLO certshift.invalid\r\n").await?;
        let reply = self.smtp_reply().await?;
        if !reply.starts_with("250") {
            return Ok(Reply::Refused(reply));
        }
        self.send(b"STARTTLS\r\n").await?;
        Ok(if self.smtp_reply().await?.starts_with("220") { Reply::Ready } else { Reply::NoTls })
    }

    /// Returns the last line of a reply. The others have a hyphen after their code.
    async fn smtp_reply(&mut self) -> io::Result<String> {
        loop {
            let line = self.line().await?;
            if line.get(3..4) != Some("-") {
                return Ok(line);
            }
        }
    }

    async fn imap(&mut self) -> io::Result<Reply> {
        match self.line().await? {
            greeting if greeting.starts_with("* BYE") => return Ok(Reply::Refused(greeting)),
            greeting if greeting.starts_with("* ") => {}
            _ => return Ok(Reply::OtherProtocol),
        }
        self.send(b"a STARTTLS\r\n").await?;
        loop {
            if let Some(status) = self.line().await?.to_ascii_uppercase().strip_prefix("A ") {
                return Ok(if status.starts_with("OK") { Reply::Ready } else { Reply::NoTls });
            }
        }
    }

    async fn ldap(&mut self) -> io::Result<Reply> {
        const START_TLS: &[u8] = b"\x30\x1d\x02\x01\x01\x77\x18\x80\x161.3.6.1.4.1.1466.20037";
        const SEQUENCE: u8 = 0x30;
        const MESSAGE_ID: u8 = 0x02;
        const EXTENDED_RESPONSE: u8 = 0x78;
        const SUCCESS: [u8; 3] = [0x0a, 1, 0];
        self.send(START_TLS).await?;
        let (Some(_), Some(id)) = (self.ber(SEQUENCE).await?, self.ber(MESSAGE_ID).await?) else {
            return Ok(Reply::OtherProtocol);
        };
        self.bytes(id).await?;
        let Some(length) = self.ber(EXTENDED_RESPONSE).await? else {
            return Ok(Reply::OtherProtocol);
        };
        Ok(if self.bytes(length).await?.starts_with(&SUCCESS) {
            Reply::Ready
        } else {
            Reply::NoTls
        })
    }

    /// Reads the header of a BER element, and returns its length if it has `tag`.
    async fn ber(&mut self, tag: u8) -> io::Result<Option<u64>> {
        if self.0.read_u8().await? != tag {
            return Ok(None);
        }
        Ok(match self.0.read_u8().await? {
            length @ 0..=0x7f => Some(length.into()),
            width @ 0x81..=0x84 => {
                let digits = self.bytes(u64::from(width & 0x7f)).await?;
                Some(digits.iter().fold(0, |length, digit| length << 8 | u64::from(*digit)))
            }
            _ => None,
        })
    }

    async fn line(&mut self) -> io::Result<String> {
        let mut line = Vec::new();
        while line.last() != Some(&b'\n') {
            line.push(self.0.read_u8().await?);
        }
        Ok(String::from_utf8_lossy(&line).into_owned())
    }

    async fn bytes(&mut self, length: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        (&mut self.0).take(length).read_to_end(&mut bytes).await?;
        if bytes.len() as u64 == length {
            Ok(bytes)
        } else {
            Err(io::ErrorKind::UnexpectedEof.into())
        }
    }

    async fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.get_mut().write_all(bytes).await
    }
}

#[cfg(test)]
mod tests {
    use super::Starttls::*;

    fn mysql_greeting(flags: u16) -> Vec<u8> {
        let body = [b"\x0a8.4.0\0", &[0; 13][..], &flags.to_le_bytes(), &[33; 9]].concat();
        [&[body.len() as u8, 0, 0, 0], &body[..]].concat()
    }

    #[tokio::test]
    async fn each_reply_is_read_to_its_end_and_no_further() {
        const TLS: &[u8] = b"\x16\x03\x03";
        let active_directory =
            b"\x30\x84\0\0\0\x10\x02\x01\x01\x78\x84\0\0\0\x07\x0a\x01\0\x04\0\x04\0";
        let cases: [(_, &[u8], &str); 15] = [
            (Postgres, b"S", ""),
            (Postgres, b"N", "it speaks PostgreSQL, but does not offer TLS"),
            (Postgres, b"HTTP/1.1 400", "it does not speak PostgreSQL"),
            (Mysql, &mysql_greeting(0xffff), ""),
            (Mysql, &mysql_greeting(0xf7ff), "it speaks MySQL, but does not offer TLS"),
            (Mysql, b"\x0a\0\0\0\xff\x69\x04blocked", "it refuses this client: blocked"),
            (Mysql, b"220 mail ESMTP\r\n", "it does not speak MySQL"),
            (Smtp, b"220-a\r\n220 b\r\n250-a\r\n250 STARTTLS\r\n220 go\r\n", ""),
            (Smtp, b"220 a\r\n250 a\r\n502 no\r\n", "it speaks SMTP, but does not offer TLS"),
            (Smtp, b"554 go away\r\n", "it refuses this client: 554 go away"),
            (Imap, b"* OK hi\r\n* CAPABILITY x\r\na ok go\r\n", ""),
            (Imap, b"* OK hi\r\na BAD no\r\n", "it speaks IMAP, but does not offer TLS"),
            (Ldap, b"\x30\x0c\x02\x01\x01\x78\x07\x0a\x01\0\x04\0\x04\0", ""),
            (Ldap, active_directory, ""),
            (
                Ldap,
                b"\x30\x0c\x02\x01\x01\x78\x07\x0a\x01\x02\x04\0\x04\0",
                "it speaks LDAP, but does not offer TLS",
            ),
        ];
        for (protocol, reply, expected) in cases {
            let sent = [reply, TLS].concat();
            let mut unread = sent.as_slice();
            match protocol.negotiate(tokio::io::join(&mut unread, tokio::io::sink())).await {
                Ok(()) => assert_eq!(("", unread), (expected, TLS), "{protocol:?}"),
                Err(error) => assert_eq!(error.to_string(), expected),
            }
        }
    }

    #[tokio::test]
    async fn a_greeting_without_end_is_cut_off() {
        let endless = tokio::io::join(tokio::io::repeat(b'x'), tokio::io::sink());
        assert!(Smtp.negotiate(endless).await.is_err());
    }
}
