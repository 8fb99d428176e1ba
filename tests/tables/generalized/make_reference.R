# Writes rows.csv, and R's results on it to reference.csv, for ../test_generalized_reference.py.
# Run `Rscript make_reference.R` in this directory. It needs MASS, car and emmeans.
set.seed(1)
n <- 90
rows <- data.frame(
  x = round(rnorm(n, 13), 2), z = round(runif(n, 1, 4), 2), w = sample(3, n, TRUE),
  g = sample(c("a", "b", "c"), n, TRUE), h = sample(c("u", "v"), n, TRUE),
  attempts = sample(2:8, n, TRUE)
)
eta <- with(rows, (x - 13) / 2 + 0.6 * (g == "b") - 0.4 * (h == "v"))
rows$successes <- rbinom(n, rows$attempts, plogis(eta))
rows$count <- rnbinom(n, 3, mu = rows$z * exp(eta))
rows$amount <- round(rgamma(n, 3) * exp(eta), 3)
write.csv(rows, "rows.csv", row.names = FALSE, quote = FALSE)

options(contrasts = c("contr.sum", "contr.poly"))
control <- glm.control(1e-14, 100)
binary <- cbind(successes, attempts - successes) ~ g * h + x
counts <- count ~ g * h + x + offset(log(z))
theta <- MASS::glm.nb(counts, rows, control = glm.control(1e-12, 100))$theta
fits <- list(
  logit = glm(binary, binomial, rows, control = control),
  probit = glm(binary, binomial("probit"), rows, control = control),
  poisson = glm(counts, poisson, rows, control = control),
  negative_binomial = glm(counts, MASS::negative.binomial(theta), rows, control = control),
  gamma = glm(amount ~ g * h + x, Gamma("log"), rows, weights = w, control = control)
)

reference <- NULL
for (name in names(fits)) {
  fit <- fits[[name]]
  record <- function(key, values) {
    values <- paste(signif(unlist(values), 8), collapse = " ")
    reference <<- rbind(reference, data.frame(model = name, key = key, values = values))
  }
  is_scaled <- name == "gamma"
  record("deviance_1", anova(fit)$Deviance[-1])
  for (type in 2:3) {
    tests <- car::Anova(fit, type = type, test.statistic = "F")
    record(paste0("deviance_", type), tests[1:4, 1])
  }
  if (name == "negative_binomial") next # glm() would estimate a dispersion beside theta
  record("p_value", anova(fit, test = if (is_scaled) "F" else "Chisq")[-1, 5 + is_scaled])
  record("wald", car::Anova(fit, test.statistic = "Wald")$Chisq)
  influence <- data.frame(fitted(fit), hatvalues(fit), rstandard(fit), cooks.distance(fit))
  record("fitted", influence[1:5, ])
  means <- emmeans::emmeans(fit, "g", type = "response")
  record("means", as.data.frame(means)[c(2, 3, 5, 6)])
  pairs <- as.data.frame(summary(pairs(means, reverse = TRUE), infer = TRUE))
  record("contrasts", pairs[c(2, 3, 5, 6, ncol(pairs))])
}
write.csv(reference, "reference.csv", row.names = FALSE, quote = FALSE)
