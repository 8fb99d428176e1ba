# Writes panel.csv, and fixest's results on it to reference.csv, for ../test_fixest.py.
# Run `Rscript make_reference.R` in this directory. The committed files are from fixest 0.14.2.
library(fixest)
setFixest_notes(FALSE)
set.seed(1)

# An unbalanced panel of 60 firms in 10 years. Firms 59 and 60 and plant 13 have one row each.
panel <- expand.grid(year = 2001:2010, firm = 1:60)
panel <- panel[runif(600) < 0.9 & (panel$firm <= 58 | panel$year == 2005) | panel$year == 2005, ]
n <- nrow(panel)
panel$plant <- replace(sample(12, n, replace = TRUE), 7, 13)
panel$w <- round(runif(n, 0.5, 3), 2)
for (name in c("x1", "x2", "z1", "z2")) panel[[name]] <- round(rnorm(n), 3)
# Firms 41 and above are never treated. In `small_start`, firm 1 is a cohort of its own.
panel$start <- ifelse(panel$firm > 40, 9999, c(2004, 2006, 2008)[panel$firm %% 3 + 1])
panel$small_start <- ifelse(panel$firm == 1, 2007, panel$start)
panel$treated <- as.integer(panel$firm <= 40)
error <- rnorm(n) * (1 + abs(panel$x1) / 2) + rnorm(60)[panel$firm] + rnorm(10)[panel$year - 2000]
panel$d <- round(with(panel, z1 + z2 / 2 + x1 / 3 + error / 2) + rnorm(n), 3)
panel$y <- round(with(panel, x1 - x2 / 2 + d / 2 + plant / 10 + (year >= start) + error), 3)
write.csv(panel, "panel.csv", row.names = FALSE, quote = FALSE)
panel <- read.csv("panel.csv")

formulas <- list(
  pooled = y ~ x1 + x2,
  one_effect = y ~ x1 + x2 | firm,
  two_effects = y ~ x1 + x2 | firm + year,
  three_effects = y ~ x1 + x2 | firm + year + plant,
  instruments = y ~ x1 | d ~ z1 + z2,
  instruments_effects = y ~ x1 | firm + year | d ~ z1 + z2,
  interaction = y ~ x1 + i(year, treated, ref = 2003) | firm + year,
  sunab = y ~ x1 + sunab(start, year) | firm + year,
  sunab_small_cohort = y ~ x1 + sunab(small_start, year) | firm + year
)
covariances <- list(
  classical = "iid",
  hc1 = "hetero",
  clustered = ~firm,
  two_way = ~ firm + year,
  driscoll_kraay = DK(2) ~ year,
  newey_west = NW(2) ~ firm + year
)

fit_case <- function(model, vcov, weighted) {
  fit <- feols(
    formulas[[model]], panel,
    weights = if (weighted) ~w, vcov = covariances[[vcov]], fixef.tol = 1e-11
  )
  table <- coeftable(fit)
  if (startsWith(model, "sunab")) table <- rbind(table, aggregate(fit, "att"))
  data.frame(
    model, vcov, weighted, n = nobs(fit), term = rownames(table), estimate = signif(table[, 1], 11),
    std_error = signif(table[, 2], 11), p_value = signif(table[, 4], 11)
  )
}
cases <- expand.grid(
  weighted = c(FALSE, TRUE), vcov = names(covariances), model = names(formulas),
  stringsAsFactors = FALSE
)
# With more coefficients than years, a covariance over the years is singular.
has_many_terms <- cases$model %in% c("interaction", "sunab", "sunab_small_cohort")
cases <- cases[!has_many_terms | cases$vcov %in% c("classical", "hc1", "clustered"), ]
reference <- do.call(rbind, Map(fit_case, cases$model, cases$vcov, cases$weighted))
write.csv(reference, "reference.csv", row.names = FALSE, quote = FALSE)
