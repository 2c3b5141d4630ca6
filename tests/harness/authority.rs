use std::{fs, path::PathBuf};

use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, CertifiedIssuer, DnType, IsCa, KeyIdMethod,
    KeyPair, RevokedCertParams, date_time_ymd,
};
use tempfile::TempDir;

/// A CA, with its files in a folder of its own.
pub struct Authority {
    /// Its certificate.
    pub file: String,
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
}

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let folder = TempDir::new().unwrap();
        Self { file: write(folder.path().join("ca.pem"), &issuer.pem()), issuer, folder }
    }

    /// The files of a certificate and its key, for a host name or an address.
    pub fn issue(&self, name: &str) -> (String, String) {
        self.issue_until(name, 4_000)
    }

    pub fn issue_until(&self, name: &str, year: i32) -> (String, String) {
        let (mut params, key) = (CertificateParams::new([name.to_owned()]).unwrap(), KeyPair::generate().unwrap());
        params.distinguished_name.push(DnType::CommonName, name);
        (params.serial_number, params.not_after) = (Some(name.as_bytes().to_vec().into()), date_time_ymd(year, 1, 1));
        let certificate = params.signed_by(&key, &self.issuer).unwrap().pem();
        let path = |ending: &str| self.folder.path().join(format!("{name}.{ending}"));
        (write(path("pem"), &certificate), write(path("key"), &key.serialize_pem()))
    }

    /// Puts a revocation list into its own file.
    pub fn revoke(&self, name: &str) {
        let (this_update, next_update) = (date_time_ymd(2020, 1, 1), date_time_ymd(4_000, 1, 1));
        let revoked = RevokedCertParams {
            serial_number: name.as_bytes().to_vec().into(),
            revocation_time: this_update,
            reason_code: None,
            invalidity_date: None,
        };
        let list = CertificateRevocationListParams {
            this_update,
            next_update,
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: vec![revoked],
            key_identifier_method: KeyIdMethod::Sha256,
        };
        let list = list.signed_by(&self.issuer).unwrap().pem().unwrap();
        fs::write(&self.file, self.issuer.pem() + &list).unwrap();
    }
}

fn write(path: PathBuf, text: &str) -> String {
    fs::write(&path, text).unwrap();
    path.display().to_string()
}
