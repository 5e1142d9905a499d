"""Settings. A flag beats the environment, which beats quorabust.toml."""

import difflib
import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar
from urllib.parse import quote

from pydantic import BaseModel, ConfigDict, Field, SecretStr, ValidationError, model_validator
from pydantic_core import ErrorDetails
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from quorabust.core.errors import InputError

Share = Annotated[float, Field(ge=0, le=1)]
Fraction = Annotated[float, Field(gt=0, lt=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Hours = Annotated[float, Field(ge=0, le=1e6)]
Count = Annotated[int, Field(ge=1)]
MODEL_NAME = r"^\w[\w.-]{0,99}$"

Method = Literal[
    "auto", "none", "sigmoid", "platt", "beta", "temperature", "isotonic", "smooth_isotonic"
]
KindName = Literal["pairs", "intents", "rankings"]
Pin = Literal["train", "validation", "tuning", "calibration", "final_holdout"]
Objective = Literal[
    "none",
    "f1",
    "fbeta",
    "accuracy",
    "balanced_accuracy",
    "precision",
    "recall",
    "mcc",
    "expected_cost",
]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


Part = TypeVar("Part", bound=Section)


class InputSettings(Section):
    columns: dict[str, str | int] = {}
    encoding: str | None = None
    quotes: bool = True
    features: tuple[str, ...] = ()
    pins: dict[str, Pin] = {}


class AuditSettings(Section):
    strict: bool = False
    max_unusable_share: Share = 0.02


class RoleSettings(Section):
    tuning: Fraction = 0.1
    calibration: Fraction = 0.1
    final_holdout: Fraction = 0.1
    holdout_budget: Count = 20
    successor_rows: Count = 2000

    @model_validator(mode="after")
    def _leave_rows_to_train_on(self) -> Self:
        if self.tuning + self.calibration + self.final_holdout > 0.95:
            raise ValueError("the three held-out fractions must leave at least 0.05 for train")
        return self


class CalibrationSettings(Section):
    method: Method = "auto"
    queries: Literal["auto", "global", "length", "count", "spread", "rank"] = "auto"


class DecisionSettings(Section):
    objective: Objective = "f1"
    beta: Positive = 1.0
    false_positive_cost: Positive = 1.0
    false_negative_cost: Positive = 1.0
    review_cost: Positive | None = None
    precision_at_least: Fraction | None = None
    recall_at_least: Fraction | None = None
    false_negative_rate_at_most: Fraction | None = None
    confidence: Annotated[float, Field(ge=0.5, lt=1)] = 0.95
    accuracy_at_least: Fraction = 0.95
    reject_other: Annotated[float, Field(ge=0, lt=1)] = 0.9
    max_missed_queries: Annotated[float, Field(ge=0, lt=1)] = 0.05

    @model_validator(mode="after")
    def _name_one_goal(self) -> Self:
        if self.recall_at_least and self.false_negative_rate_at_most:
            raise ValueError(
                "recall_at_least and false_negative_rate_at_most say the same; set one"
            )
        if self.promises and (self.review_cost or self.objective != "f1"):
            raise ValueError("a promise takes the place of an objective and of a review cost")
        if self.review_cost and self.objective not in ("f1", "expected_cost"):
            raise ValueError("a review cost goes with the objective expected_cost")
        has_costs = (self.false_positive_cost, self.false_negative_cost) != (1, 1)
        if has_costs and self.ideal_threshold is None:
            raise ValueError("costs count only with the objective expected_cost, or a review cost")
        if self.beta != 1 and self.objective != "fbeta":
            raise ValueError("beta counts only with the objective fbeta")
        return self

    @property
    def promises(self) -> dict[str, float]:
        missed = self.false_negative_rate_at_most
        recall = 1 - missed if missed else self.recall_at_least
        targets = {"precision": self.precision_at_least, "recall": recall}
        return {name: target for name, target in targets.items() if target}

    @property
    def rule(self) -> str:
        """What picks the threshold, in a word or two."""
        if self.promises:
            return "promised " + " and ".join(self.promises)
        return "expected_cost with review" if self.review_cost else self.objective

    @property
    def ideal_threshold(self) -> float | None:
        """The cheapest cut for probabilities that are exactly calibrated."""
        fp, fn = self.false_positive_cost, self.false_negative_cost
        if self.review_cost:
            return max(fp / (fp + fn), 1 - self.review_cost / fp)
        return fp / (fp + fn) if self.objective == "expected_cost" else None


class EmbeddingSettings(Section):
    model: str = "Xenova/all-MiniLM-L6-v2"


class CrossEncoderSettings(Section):
    model: str = "sentence-transformers/all-MiniLM-L6-v2"
    epochs: Annotated[float, Field(ge=0, le=100)] = 2
    learning_rate: Fraction = 6e-5
    max_tokens: Annotated[int, Field(ge=16, le=512)] = 128


class CascadeSettings(Section):
    max_auc_loss: Share = 0.004


class ExternalSettings(Section):
    version: Annotated[str, Field(min_length=1, max_length=200)] | None = None


class IntentSettings(Section):
    other_label: str = "other"
    train_other: bool = True
    descriptions: dict[str, str] = {}


class MixSettings(Section):
    min_shift: Fraction = 0.1
    min_rows: Annotated[int, Field(ge=50)] = 300
    max_uncovered_share: Share = 0.05
    rows_to_label: Count = 400


class GateSettings(Section):
    ece_tolerance: Share = 0.02
    ece_ceiling: Share = 0.08
    min_segment_rows: Count = 200
    min_precision: Share | None = None
    min_recall: Share | None = None
    min_rows_per_second: Positive | None = None
    max_megabytes: Positive | None = None


class ApprovalSettings(Section):
    required: Annotated[int, Field(ge=0, le=1000)] = 1
    separate_approver: bool = False


class ServingSettings(Section):
    decision_log: bool = True
    retention_days: Annotated[float, Field(gt=0, le=36_500)] = 30
    traffic_sample: Share = 0

    @model_validator(mode="after")
    def _sample_into_the_log(self) -> Self:
        if self.traffic_sample and not self.decision_log:
            raise ValueError("the traffic sample is kept in the decision log, which is off")
        return self


class MonitoringSettings(Section):
    max_run_age_hours: Hours | None = None
    max_check_age_hours: Hours | None = None
    lease_seconds: Annotated[float, Field(ge=1, le=86_400)] = 60


class WorkerSettings(Section):
    source_roots: tuple[str, ...] = ()
    output_roots: tuple[str, ...] = ()


class SqlSource(Section):
    url: SecretStr
    query: str
    timeout_seconds: Positive = 3600


class Recipe(Section):
    """The settings that a scorer is trained by. They hold no password, so workers may have them."""

    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    embedding: EmbeddingSettings = Field(default_factory=EmbeddingSettings)
    cross_encoder: CrossEncoderSettings = Field(default_factory=CrossEncoderSettings)
    cascade: CascadeSettings = Field(default_factory=CascadeSettings)
    intents: IntentSettings = Field(default_factory=IntentSettings)


class Settings(BaseSettings, Recipe):
    model_config = SettingsConfigDict(
        env_prefix="QUORABUST_",
        env_nested_delimiter="__",
        env_ignore_empty=True,
        extra="forbid",
        frozen=True,
    )

    home: Path = Path(".quorabust")
    registry_url: SecretStr | None = None
    store_url: str | None = None
    webhook_url: SecretStr | None = None
    decision_log_url: SecretStr | None = None
    api_key: SecretStr | None = None
    dask: Annotated[str, Field(pattern=r"^(local|(tcp|tls)://.+)$")] | None = None
    sql: dict[str, SqlSource] = {}
    serving: ServingSettings = Field(default_factory=ServingSettings)
    monitoring: MonitoringSettings = Field(default_factory=MonitoringSettings)
    worker: WorkerSettings = Field(default_factory=WorkerSettings)

    name: Annotated[str, Field(pattern=MODEL_NAME)] = "default"
    kind: KindName | None = None
    candidates: tuple[str, ...] = ()
    label_sampling: Annotated[str, Field(max_length=2000)] | None = None
    external: ExternalSettings = Field(default_factory=ExternalSettings)
    input: InputSettings = Field(default_factory=InputSettings)
    audit: AuditSettings = Field(default_factory=AuditSettings)
    roles: RoleSettings = Field(default_factory=RoleSettings)
    calibration: CalibrationSettings = Field(default_factory=CalibrationSettings)
    decision: DecisionSettings = Field(default_factory=DecisionSettings)
    mix: MixSettings = Field(default_factory=MixSettings)
    gates: GateSettings = Field(default_factory=GateSettings)
    approvals: ApprovalSettings = Field(default_factory=ApprovalSettings)

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        *others: PydanticBaseSettingsSource,
        **named: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """Only `load_settings` reads the environment."""
        return (init_settings,)

    @property
    def recipe(self) -> Recipe:
        return Recipe(**{name: getattr(self, name) for name in Recipe.model_fields})

    def changed(self, **flags: Any) -> "Settings":
        """A flag of None, at any depth, was not given."""
        return checked(Settings, _merged(self.model_dump(exclude_unset=True), flags))

    def for_lineage(self) -> dict[str, Any]:
        """The settings that shape a model: no locations, and so no passwords."""
        sections = {"input", "audit", "roles", "calibration", "decision", "mix", "gates"}
        others = {"name", "candidates", "label_sampling", "approvals", "external"}
        return self.model_dump(mode="json", include={*sections, *others, *Recipe.model_fields})


def load_settings(config: str | Path | None = None, **flags: Any) -> Settings:
    """Merge the three layers. A flag of None, at any depth, was not given."""
    named = config or os.environ.get("QUORABUST_CONFIG")
    path = Path(named or "quorabust.toml")
    try:
        file = tomllib.loads(path.read_text("utf-8-sig")) if named or path.exists() else {}
        above_file = _merged(EnvSettingsSource(Settings)(), flags)
        name = above_file.get("name") or file.get("name", "default")
        per_model = file.pop("models", {})
        if not isinstance(per_model, dict) or not isinstance(per_model.get(str(name), {}), dict):
            raise InputError(f"{path}: write a model's own settings under [models.NAME].")
        settings = Settings(**_merged(_merged(file, per_model.get(str(name), {})), above_file))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: {error}.") from None
    except SettingsError as error:
        raise InputError(f"Environment: {error}; write lists and tables as JSON.") from None
    except ValidationError as error:
        problems = " ".join(map(_explain, error.errors(include_input=False)))
        raise InputError(f"{problems} (From {path}, the environment or a flag.)") from None
    return anchored(settings)


def anchored(settings: Settings) -> Settings:
    """With absolute locations, so that they mean the same after a change of folder."""
    found: dict[str, object] = {"home": settings.home.expanduser().resolve()}
    if settings.store_url and "://" not in settings.store_url:
        found["store_url"] = str(Path(settings.store_url).expanduser().resolve())
    for name in ("registry_url", "decision_log_url"):
        url = getattr(settings, name)
        if url and (path := re.fullmatch(r"sqlite:///([^:].*)", url.get_secret_value())):
            found[name] = SecretStr(
                f"sqlite:///{Path(quote(Path.cwd().as_posix(), '/:'), path[1])}"
            )
    return settings.model_copy(update=found)


def checked(section: type[Part], flags: dict[str, Any]) -> Part:
    """From flags alone."""
    try:
        return section(**_merged({}, flags))
    except ValidationError as error:
        raise InputError(" ".join(map(_explain, error.errors(include_input=False)))) from None


def _merged(base: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in above.items():
        if isinstance(value, dict) and isinstance(base.get(key, {}), dict):
            merged[key] = _merged(base.get(key, {}), value)
        elif value is not None:
            merged[key] = value
    return merged


def _explain(problem: ErrorDetails) -> str:
    name = ".".join(map(str, problem["loc"]))
    if problem["type"] != "extra_forbidden":
        cause = problem["msg"].removeprefix("Value error, ")
        return f"Setting {name}: {cause}." if name else f"{cause[0].upper()}{cause[1:]}."
    known = list(Settings.model_fields)
    for section, field in Settings.model_fields.items():
        known += [f"{section}.{key}" for key in getattr(field.annotation, "model_fields", ())]
    close = difflib.get_close_matches(name, known, n=1)
    return f"There is no setting {name}" + (f"; did you mean {close[0]}?" if close else ".")
