# Writes data.csv, and R's results on it to reference.csv, for ../test_glm_reference.py.
# Run `Rscript make_reference.R` in this directory.
library(fixest)
setFixest_notes(FALSE)
set.seed(1)

n <- 400
data <- data.frame(
  x = round(rnorm(n), 3), z = round(runif(n, 0, 4), 3), g = sample(c("a", "b", "c"), n, TRUE),
  firm = sample(12, n, TRUE), year = sample(6, n, TRUE), w = round(runif(n, 0.5, 3), 2),
  exposure = round(runif(n, 1, 5), 2)
)
eta <- with(data, 0.5 * x - 0.2 * z + 0.4 * (g == "b") + sin(firm) / 2 + cos(year) / 3)
data$event <- rbinom(n, 1, plogis(eta))
data$count <- rnbinom(n, size = 2, mu = data$exposure * exp(eta))
data$flow <- data$count * (data$firm != 3) # firm 3 is separated
data$y <- round(eta + rt(n, 2), 3)
write.csv(data, "data.csv", row.names = FALSE, quote = FALSE)
data <- read.csv("data.csv")

reference <- NULL
add_model <- function(model, estimates, std_errors = NA, ...) {
  terms <- sub("^g(.)$", "g[T.\\1]", sub("(Intercept)", "Intercept", names(estimates), fixed = TRUE))
  metrics <- c(...)
  reference <<- rbind(reference, data.frame(
    model, quantity = c(rep(c("estimate", "std_error"), each = length(terms)), rep("metric", length(metrics))),
    name = c(terms, terms, names(metrics)), value = c(estimates, rep_len(std_errors, length(terms)), metrics)
  ))
}
add_negative_binomial <- function(model, fit) {
  add_model(model, coef(fit), sqrt(diag(vcov(fit))), theta = fit$theta, deviance = deviance(fit),
            null_deviance = fit$null.deviance, aic = AIC(fit))
}
add_huber <- function(model, fit) add_model(model, coef(fit), sqrt(diag(vcov(fit))), scale = fit$s)
add_fixest <- function(model, fit) {
  add_model(model, coef(fit), se(fit), n = nobs(fit), deviance = deviance(fit), log_likelihood = logLik(fit))
}
add_glmnet <- function(model, ...) {
  fit <- glmnet::glmnet(model.matrix(~ x + z + g, data)[, -1], ..., thresh = 1e-20)
  add_model(model, coef(fit)[, 1])
}

control <- glm.control(1e-13, 200)
add_negative_binomial("negative_binomial", MASS::glm.nb(count ~ x + z + g, data, control = control))
add_negative_binomial("negative_binomial_offset", MASS::glm.nb(count ~ x + offset(log(exposure)), data, w, control = control))
add_huber("huber", MASS::rlm(y ~ x + z + g, data, acc = 1e-13, maxit = 500))
add_huber("huber_weights", MASS::rlm(y ~ x + z + g, data, w, acc = 1e-13, maxit = 500))
gamma <- glm(exposure ~ x + g, Gamma("log"), data, w, control = control)
add_model("gamma", coef(gamma), sqrt(diag(vcov(gamma))), aic = AIC(gamma), null_deviance = gamma$null.deviance)
fit_effects <- function(...) feglm(..., data = data, glm.tol = 1e-12, fixef.tol = 1e-11)
add_fixest("poisson_effects", fit_effects(count ~ x + z | firm + year, family = "poisson", vcov = "hetero"))
add_fixest("poisson_separated", fit_effects(flow ~ x + z | firm + year, family = "poisson", vcov = ~firm))
add_fixest("logit_effects", fit_effects(event ~ x + z | firm + year, family = "logit", vcov = "iid", ssc = ssc(K.adj = FALSE)))
add_fixest("probit_clustered", fit_effects(event ~ x + z | firm, family = "probit", vcov = ~firm))
add_glmnet("logit_lasso", data$event, "binomial", lambda = 0.02)
add_glmnet("logit_ridge", data$event, "binomial", alpha = 0, lambda = 40 / n)
add_glmnet("poisson_lasso", data$count, "poisson", data$w, log(data$exposure), lambda = 0.2)
write.csv(reference[!is.na(reference$value), ], "reference.csv", row.names = FALSE, quote = FALSE)
