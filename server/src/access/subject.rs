//! The name in a client's certificate.

use rustls::pki_types::CertificateDer;
use webpki::EndEntityCert;
use yasna::{ASN1Result, construct_der, parse_der};

/// Such as `O=shop,CN=guard-b`. A certificate with no subject is known by its first URI or host name.
pub fn subject_of(certificate: &CertificateDer) -> Option<String> {
    let certificate = EndEntityCert::try_from(certificate).ok()?;
    let subject = attributes(certificate.subject()).unwrap_or_default().join(",");
    let other_name = || certificate.valid_uri_names().chain(certificate.valid_dns_names()).next().map(String::from);
    Some(subject).filter(|subject| !subject.is_empty()).or_else(other_name)
}

fn attributes(subject: &[u8]) -> ASN1Result<Vec<String>> {
    // webpki gives the sequence without its header.
    let sequence = construct_der(|writer| writer.write_sequence(|writer| writer.next().write_der(subject)));
    let sets = parse_der(&sequence, |reader| {
        reader.collect_sequence_of(|set| {
            set.collect_set_of(|pair| {
                pair.read_sequence(|pair| Ok((pair.next().read_oid()?, pair.next().read_tagged_der()?)))
            })
        })
    })?;
    let attributes = sets.into_iter().flatten().map(|(kind, value)| {
        let kind = kind.to_string();
        let label = match kind.as_str() {
            "2.5.4.3" => "CN",
            "2.5.4.6" => "C",
            "2.5.4.7" => "L",
            "2.5.4.8" => "ST",
            "2.5.4.10" => "O",
            "2.5.4.11" => "OU",
            other => other,
        };
        format!("{label}={}", String::from_utf8_lossy(value.value()).escape_debug())
    });
    Ok(attributes.collect())
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};

    use super::*;

    #[test]
    fn a_client_is_known_by_its_subject_or_else_by_its_host() {
        let name = |attributes: &[(DnType, &str)]| {
            let mut params = CertificateParams::new(["b.example".to_owned()]).unwrap();
            params.distinguished_name = DistinguishedName::new();
            attributes.iter().for_each(|(kind, value)| params.distinguished_name.push(kind.clone(), *value));
            subject_of(params.self_signed(&KeyPair::generate().unwrap()).unwrap().der()).unwrap()
        };
        assert_eq!(name(&[(DnType::OrganizationName, "café"), (DnType::CommonName, "b\n")]), "O=café,CN=b\\n");
        assert_eq!(name(&[]), "b.example");
    }
}
