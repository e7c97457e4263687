"""Problem families from applications, in the forms that users and cvxpy write.

`FAMILIES` maps each builder to three sizes. A builder takes a size and returns the arguments of `QP`.
"""

from tests.support.applications import control, engineering, finance, held_out, signals, statistics

FAMILIES = {
    finance.build_rebalance: (50, 500, 3000),
    finance.build_markowitz: (30, 200, 800),
    finance.build_minimum_variance: (60, 300, 1300),
    finance.build_long_short: (40, 400, 4000),
    finance.build_conditional_value_at_risk: (100, 1000, 5000),
    finance.build_index_tracking: (15, 60, 250),
    finance.build_multi_period_trading: (10, 100, 600),
    control.build_sparse_mpc: (10, 50, 500),
    control.build_soft_mpc: (10, 50, 500),
    control.build_condensed_mpc: (5, 20, 50),
    control.build_moving_horizon_estimation: (10, 50, 500),
    control.build_lane_keeping: (20, 200, 3000),
    control.build_inverse_kinematics: (12, 35, 120),
    statistics.build_isotonic_regression: (200, 3000, 50_000),
    statistics.build_concave_regression: (100, 1000, 10_000),
    statistics.build_lasso: (20, 150, 800),
    statistics.build_huber_regression: (100, 2000, 20_000),
    statistics.build_quantile_regression: (100, 1000, 8000),
    statistics.build_tall_least_squares: (300, 3000, 30_200),
    statistics.build_primal_svm: (100, 1000, 10_000),
    statistics.build_optimal_transport: (10, 50, 200),
    signals.build_linear_trend_filter: (200, 2000, 20_000),
    signals.build_quadratic_trend_filter: (100, 1000, 5000),
    signals.build_trend_filter_dual: (200, 3000, 50_000),
    signals.build_image_denoising: (10, 40, 120),
    signals.build_deconvolution: (40, 150, 600),
    signals.build_filter_design: (12, 40, 120),
    signals.build_basis_pursuit: (45, 150, 450),
    engineering.build_economic_dispatch: (12, 168, 1500),
    engineering.build_optimal_power_flow: (6, 25, 70),
    engineering.build_battery_schedule: (48, 720, 8760),
    engineering.build_vehicle_charging: (5, 60, 600),
    engineering.build_obstacle_problem: (12, 50, 160),
    engineering.build_network_flow: (30, 200, 1000),
    engineering.build_production_plan: (6, 52, 500),
}

HELD_OUT_FAMILIES = {
    held_out.build_mean_absolute_deviation: (60, 500, 3000),
    held_out.build_call_price_surface: (10, 60, 400),
    held_out.build_spacecraft_rendezvous: (20, 200, 2000),
    held_out.build_building_climate: (12, 96, 1000),
    held_out.build_monotone_spline: (20, 300, 10_000),
    held_out.build_fused_lasso: (40, 300, 1500),
    held_out.build_survey_calibration: (200, 3000, 50_000),
    held_out.build_audio_declipping: (200, 4000, 100_000),
    held_out.build_hydro_cascade: (12, 104, 1040),
    held_out.build_traffic_assignment: (15, 120, 800),
}


def get_family_name(builder):
    return builder.__name__.removeprefix("build_")
