"""Construction of a design from the statistics of one or more scans."""

from dataclasses import dataclass, field, replace

import numpy as np

from gramfit.design.categories import Category, build_category
from gramfit.design.columns import DesignColumns, Product
from gramfit.design.encoder import Encoder
from gramfit.design.first_stages import build_first_stages
from gramfit.design.layout import RowLayout, build_row_layout
from gramfit.design.plan import Design
from gramfit.design.random_effects import build_random_factors
from gramfit.design.regression import Regression, code_regressions
from gramfit.design.sample import Sample
from gramfit.design.scan_statistics import ScanStatistics, TermStatistics
from gramfit.errors import UnfittableSpecError
from gramfit.formula.expression import Node
from gramfit.formula.factors import Factor
from gramfit.formula.transforms import Transform, fit_transform


@dataclass(frozen=True)
class DesignBuilder:
    """A partial design, whose transforms and categories may need another scan.

    Another scan is needed if transforms are nested or fitted by group, or if the first scan
    included singletons.
    """

    sample: Sample
    layout: RowLayout
    transforms: dict[Node, Transform] = field(default_factory=dict)
    categories: dict[Factor, Category] = field(default_factory=dict)
    failed_regressions: list[tuple[Regression, str]] = field(
        default_factory=list
    )  # removed from `sample`

    @classmethod
    def from_scan(cls, sample: Sample, statistics: ScanStatistics) -> DesignBuilder:
        """Return the builder for `sample`, given the `statistics` of its first scan."""
        builder = cls(sample, build_row_layout(sample, statistics))
        return (
            builder
            if builder.layout.counts.singleton
            else builder.add_term_statistics(statistics.terms)
        )

    @property
    def is_complete(self) -> bool:
        has_transforms = all(node in self.transforms for node in self.sample.transforms)
        return has_transforms and all(
            factor in self.categories for factor in self.sample.categories
        )

    def add_term_statistics(self, statistics: TermStatistics) -> DesignBuilder:
        """Return a copy with the transforms and categories that `statistics` determines."""
        transforms, categories = dict(self.transforms), dict(self.categories)
        error_messages: dict[Node | Factor, str] = {}
        for node, sums in statistics.transforms.items():
            try:
                transforms[node] = fit_transform(node, sums, self.layout.groups)
            except UnfittableSpecError as error:
                error_messages[node] = str(error)
        for factor, levels in statistics.levels.items():
            try:
                values = levels.collect_counts().columns[0]
                categories[factor] = build_category(factor, values, self.sample.rows)
            except UnfittableSpecError as error:
                error_messages[factor] = str(error)
        builder = replace(self, transforms=transforms, categories=categories)
        return builder._drop_failed_regressions(error_messages) if error_messages else builder

    def _drop_failed_regressions(self, error_messages: dict[Node | Factor, str]) -> DesignBuilder:
        """Return a copy without the regressions that use a term in `error_messages`."""
        remaining, failures = [], list(self.failed_regressions)
        for regression in self.sample.regressions:
            factors = regression.factors
            parts: list[Node | Factor] = [*factors, *(n for f in factors for n in f.transforms)]
            if message := next(filter(None, map(error_messages.get, parts)), None):
                failures.append((regression, message))
            else:
                remaining.append(regression)
        return replace(
            self, sample=replace(self.sample, regressions=remaining), failed_regressions=failures
        )

    def build_design(self) -> Design:
        """Return the design, with a shift of zero."""
        sample, layout = self.sample, self.layout
        columns = DesignColumns(self.categories, self.transforms)
        coded_regressions = code_regressions(sample.regressions, columns)
        factors = build_random_factors(sample.regressions[0].formula, columns, layout.random_levels)
        encoder = replace(self.build_encoder(list(columns.products)), random_factors=factors)
        return Design(
            replace(sample, regressions=coded_regressions),
            layout,
            encoder,
            build_first_stages(coded_regressions),
        )

    def build_encoder(self, products: list[Product]) -> Encoder:
        """Return an unshifted encoder of `products` and the sample's responses."""
        sample, layout = self.sample, self.layout
        return Encoder(
            schema=sample.schema,
            transforms=self.transforms,
            categories=self.categories,
            products=products,
            responses=sample.responses,
            shift=np.zeros(len(products) + len(sample.responses)),
            weights=sample.selection.weights,
            groups=layout.groups,
            effects=layout.effects.keys if layout.effects else [],
        )
