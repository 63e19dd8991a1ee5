//! The region and the project that a cloud's models are called in.

use futures_util::FutureExt;
use reqsign_aws_v4::SharedConfig;
use url::Url;

use super::host;
use crate::model::{
    Cloud, ProviderOptions,
    dialect::extend_path,
    endpoint::{Environment, Missing},
};

pub(in crate::model) enum Location {
    Aws { region: String },
    Google { region: String, project: String },
    Azure,
}

impl Location {
    pub fn find(cloud: Cloud, options: &ProviderOptions, environment: Environment) -> Result<Self, Missing> {
        let setting = |given: &Option<String>, variables: &[&str]| {
            given.clone().or_else(|| variables.iter().find_map(|name| environment(name)))
        };
        Ok(match cloud {
            Cloud::Aws => {
                let region = setting(&options.region, &["AWS_REGION", "AWS_DEFAULT_REGION"]);
                let missing = Missing { what: "region", variable: "AWS_REGION", field: "region" };
                Self::Aws { region: region.or_else(|| region_of_profile(environment)).ok_or(missing)? }
            }
            Cloud::Google => {
                let region = setting(&options.region, &["GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION"]);
                let project = setting(&options.project, &["GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID"]);
                let missing = Missing { what: "project", variable: "GOOGLE_CLOUD_PROJECT", field: "project" };
                Self::Google { region: region.unwrap_or_else(|| "global".into()), project: project.ok_or(missing)? }
            }
            Cloud::Azure => Self::Azure,
        })
    }

    /// `None` where only the user can know it.
    pub fn base_url(&self) -> Option<String> {
        Some(match self {
            Self::Aws { region } => format!("https://bedrock-runtime.{region}.amazonaws.com"),
            Self::Google { region, .. } => match &**region {
                "global" => "https://aiplatform.googleapis.com/v1".to_owned(),
                "us" | "eu" => format!("https://aiplatform.{region}.rep.googleapis.com/v1"),
                _ => format!("https://{region}-aiplatform.googleapis.com/v1"),
            },
            Self::Azure => return None,
        })
    }

    pub fn extend_url(&self, base_url: &mut Url) {
        if let Self::Google { region, project } = self {
            extend_path(base_url, &["projects", project, "locations", region]);
        }
    }
}

fn region_of_profile(environment: Environment) -> Option<String> {
    let file = environment("AWS_CONFIG_FILE").or_else(|| Some(format!("{}/.aws/config", environment("HOME")?)))?;
    // It only reads files, which the host does without waiting.
    SharedConfig::new().with_config_file(file).resolve_region(&host::context()).now_or_never()?.ok()?
}
