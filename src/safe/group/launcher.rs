//! Reads from the environment how the process was started.

use std::env;
use std::str::FromStr;

use super::meeting::Place;
use super::pmi::Contact;
use super::{GroupError, check_rank};

/// The variables for rank and size of launchers that have no PMI-1 for us, and what else their user can do.
const WITHOUT_PMI: [(&str, &str, &str); 4] = [
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "use MPICH's mpiexec"),
    ("PMI_RANK", "PMI_SIZE", "use a launcher that sets PMI_FD or PMI_PORT"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "use srun --mpi=pmi2"),
    ("RANK", "WORLD_SIZE", "use torchrun"),
];

pub(super) enum Launcher {
    None,
    Pmi(Contact),
    Meeting { rank: usize, size: usize, place: Place },
}

impl Launcher {
    pub(super) fn from_env() -> Result<Self, GroupError> {
        // torchrun is often started by one of the others, whose variables it passes on.
        if text("RANK").is_some() && text("WORLD_SIZE").is_some() {
            return Self::meeting(WITHOUT_PMI[3]);
        }
        if let Some(fd) = number("PMI_FD")? {
            let (rank, size) = (needed("PMI_RANK", "PMI_FD")?, needed("PMI_SIZE", "PMI_FD")?);
            return Ok(Self::Pmi(Contact::Inherited { fd, rank, size }));
        }
        if let Some(address) = text("PMI_PORT") {
            return Ok(Self::Pmi(Contact::Listening { address, id: needed("PMI_ID", "PMI_PORT")? }));
        }
        if let Some(launcher) = WITHOUT_PMI.into_iter().find(|(_, size, _)| text(size).is_some()) {
            return Self::meeting(launcher);
        }
        if text("PMIX_RANK").is_some() {
            let advice = "the launcher offers only PMIx; use MPICH's mpiexec, or set RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT";
            return Err(GroupError::Launch(advice.into()));
        }
        Ok(Self::None)
    }

    fn meeting((rank_name, size_name, advice): (&str, &str, &str)) -> Result<Self, GroupError> {
        let size = number(size_name)?.unwrap_or(1);
        let rank = if size == 1 { number(rank_name)?.unwrap_or(0) } else { needed(rank_name, size_name)? };
        check_rank(rank, size)?;
        if size == 1 {
            return Ok(Self::None);
        }
        let (Some(host), Some(port)) = (text("MASTER_ADDR"), number("MASTER_PORT")?) else {
            return Err(GroupError::Launch(format!(
                "{size_name} is {size}, but the launcher gives no way to meet; \
                 {advice}, or set MASTER_ADDR to the host of rank 0 and MASTER_PORT to a number for this job"
            )));
        };
        Ok(Self::Meeting { rank, size, place: Place::beside_store(&host, port)? })
    }
}

fn text(name: &str) -> Option<String> {
    Some(env::var_os(name)?.to_string_lossy().trim().to_owned()).filter(|text| !text.is_empty())
}

fn number<N: FromStr>(name: &str) -> Result<Option<N>, GroupError> {
    let parse = |text: String| {
        text.parse().map_err(|_| GroupError::Launch(format!("{name} is {text:?}, which is no number that it can be")))
    };
    text(name).map(parse).transpose()
}

fn needed<N: FromStr>(name: &str, with: &str) -> Result<N, GroupError> {
    number(name)?.ok_or_else(|| GroupError::Launch(format!("{with} is set, but {name} is not")))
}
